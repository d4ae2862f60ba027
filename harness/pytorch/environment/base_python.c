#include "harness/pytorch/environment/base_python.h"

rk_status rk_base_python_open(rk_base_python *base, const rk_command_job *job, const char *python,
                              rk_error *error) {
    *base = (rk_base_python){0};
    rk_job_host *host = job->host;
    rk_path script = rk_path_of("%s/describe_python.py", host->probe.text);
    rk_path answer = rk_path_of("%s/python.json", host->reaper.folder.text);
    remove(answer.text);
    rk_tool tool = {RK_TOOL_WORDS(python, script.text, answer.text), job->variables, job->folder,
                    job->timeout};
    rk_status status = rk_run_tool(host, tool, error);
    if (status == RK_INVALID) {
        error->status = RK_UNSUPPORTED;
        return rk_error_prefix(error, "it needs %s to be Python 3.8 or later", python);
    }
    if (status != RK_OK)
        return status;
    base->owner = json_load_file(answer.text, 0, NULL);
    if (json_unpack(base->owner, "{s:s, s:s, s:o, s:o}", "executable", &base->executable, "version",
                    &base->version, "installed", &base->installed, "torch", &base->torch) == 0)
        return RK_OK;
    return rk_error_set(error, RK_UNSUPPORTED, "%s does not tell which packages it has", python);
}

void rk_base_python_close(rk_base_python *base) {
    json_decref(base->owner);
}
