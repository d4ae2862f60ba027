// The report as a page.
#include "reports/formats/formats.h"
#include "reports/html/common/page.h"
#include "reports/html/data.h"

RK_EMBED(report_body, "reports/html/page.html");
RK_EMBED(report_style, "reports/html/page.css");
RK_EMBED(report_script, "report.js");

bool rk_render_html(FILE *stream, const rk_report *report) {
    json_t *data = rk_page_data(report);
    if (!data)
        return false;
    rk_write_page(stream, (rk_page){report_body, report_style, report_script}, data);
    json_decref(data);
    return true;
}
