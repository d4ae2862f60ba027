"""A digest of all that the working folder holds, down to inodes and times of change."""

import hashlib
import os
import pathlib


def print_digest():
    digest = hashlib.sha256()
    for path in sorted([pathlib.Path(), *pathlib.Path().rglob("*")]):
        facts = path.lstat()
        digest.update(f"{path} {facts.st_ino} {facts.st_mode} {facts.st_ctime_ns}".encode())
        if path.is_symlink():
            digest.update(os.readlink(path).encode())
        elif path.is_file():
            digest.update(path.read_bytes())
    print(f"folder {digest.hexdigest()}", flush=True)


if __name__ == "__main__":
    print_digest()
