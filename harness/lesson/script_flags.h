// The lines of a command case's Python script on which its two variants part.
#pragma once

#include "harness/case/command_case.h"
#include "harness/lesson/source_file.h"

typedef struct {
    rk_label only_faulty, only_fixed; // the words that one command has and the other lacks
    rk_source_file script;            // without a text if the command names none that can be read
    // Where the script quotes one of those words, and the statements that use what it reads there.
    rk_excerpts lines;
} rk_script_flags;

// For a command with a faulty variant. The result must then stay where it is, until it is closed.
void rk_read_script_flags(rk_script_flags *flags, const rk_case_command *command);
void rk_script_flags_close(rk_script_flags *flags);
