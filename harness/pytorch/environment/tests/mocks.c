#include "harness/pytorch/environment/tests/mocks.h"

#include <string.h>
#include <sys/stat.h>

static const char launcher[] =
    "export MOCKS=$PWD PATH=$PWD/bin:$PWD/uv:$PWD/tools XDG_CACHE_HOME=${CACHE:-$PWD/cache}\n"
    "exec ./rankle \"$@\"\n";

static const char python[] =
    "#!/bin/sh\n"
    "case $1 in\n"
    "*/describe_python.py) sed \"s|HERE|$MOCKS|g\" \"$MOCKS/python.json\" >\"$2\" ;;\n"
    "*/fork_server.py) echo \"$0 $MARK\" >>\"$MOCKS/fork-servers\"; exit 1 ;;\n"
    "-c) grep -qx \"$3\" \"$MOCKS/modules\" ;;\n"
    "*) PYTHON=$0 exec sh \"$@\" ;;\n"
    "esac\n";

static const char description[] =
    "{\"executable\": \"HERE/bin/python3\", \"version\": \"3.11.0\","
    " \"installed\": {\"torch\": \"2.0\", \"sympy\": \"1.0\", \"peft\": \"9.0\", \"lib\": \"3.0\"},"
    " \"torch\": {\"torch\": [\"HERE/site/torch\"], \"sympy\": [\"HERE/site/sympy\"]}}";

// The last argument is a folder, a file of pins, or a version.
static const char uv[] =
    "#!/bin/sh\n"
    "for word; do\n"
    "    case $word in venv | compile | install | find) action=$word ;; esac\n"
    "    case $last in --python) python=$word ;; --output-file) lock=$word ;; esac\n"
    "    last=$word\n"
    "done\n"
    "echo $action >>\"$MOCKS/uv.log\"\n"
    "[ ! -f \"$MOCKS/before-$action\" ] || . \"$MOCKS/before-$action\"\n"
    "case $action in\n"
    "find) [ $last = 3.8 ] && echo \"$MOCKS/bin/python3\" ;;\n"
    "venv) mkdir -p \"$last/bin\" \"$last/lib/python3.11/site-packages\"\n"
    "    cp \"$python\" \"$last/bin/python3\" ;;\n"
    "install) cp \"$last\" \"${python%/bin/*}/pins\" ;;\n"
    "compile) while read -r pin; do echo '[[packages]]'; case $pin in\n"
    "    sizeless*) echo 'wheels = [{ path = \"a.whl\" }]' ;;\n"
    "    source*) echo 'sdist = { url = \"a\", size = 1024 }' ;;\n"
    "    *) echo 'sdist = { url = \"a\", size = 7 }'\n"
    "        echo 'wheels = [{ url = \"a\", size = 2048 }]' ;;\n"
    "    esac; done <\"$last\" >\"$lock\" ;;\n"
    "esac\n";

void rk_test_put(void **state, const char *name, const char *text) {
    const char *slash = strchr(name, '/');
    if (slash)
        mkdir(rk_test_path(state, rk_label_of("%.*s", (int)(slash - name), name).text).text, 0755);
    rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
    assert_int_equal(chmod(rk_test_path(state, name).text, 0755), 0);
}

rk_path rk_test_shell(void **state, const char *line) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("-c", line), .folder = *state, .program = "/bin/sh"});
    return rk_path_of("%.4000s", process.out);
}

// The PATH has only the tools that the scripts use, so that a real uv is never found.
void rk_test_install_mocks(void **state) {
    rk_test_install_job(state);
    rk_test_put(state, "with-mocks", launcher);
    rk_test_put(state, "bin/python3", python);
    rk_test_put(state, "uv/uv", uv);
    rk_test_put(state, "python.json", description);
    rk_test_put(state, "modules", "torch\nlib\n");
    rk_test_shell(state, "touch uv.log && mkdir -p tools site/torch site/sympy site/peft && "
                         "for tool in sh sed grep mkdir cp ls sleep cat; do "
                         "ln -s \"$(command -v $tool)\" tools; done");
}
