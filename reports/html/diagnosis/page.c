#include "reports/html/diagnosis/page.h"

#include "reports/html/common/page.h"

RK_EMBED(diagnosis_body, "reports/html/diagnosis/page.html");
RK_EMBED(diagnosis_style, "reports/html/diagnosis/page.css");
RK_EMBED(diagnosis_script, "diagnosis.js");

void rk_write_diagnosis_page(FILE *stream, const json_t *data) {
    rk_write_page(stream, (rk_page){diagnosis_body, diagnosis_style, diagnosis_script}, data);
}
