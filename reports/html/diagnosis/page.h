// The page of `rankle diagnose`.
#pragma once

#include <jansson.h>
#include <stdio.h>

// model.js describes the data.
void rk_write_diagnosis_page(FILE *stream, const json_t *data);
