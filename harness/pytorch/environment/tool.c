#include "harness/pytorch/environment/tool.h"

#include <poll.h>

#include "runtime/base/clock.h"

enum { TICK_MILLISECONDS = 100 };

rk_path rk_tool_output(const rk_job_host *host) {
    return rk_path_of("%s/tool.log", host->reaper.folder.text);
}

bool rk_is_interrupted(const rk_job_host *host, int milliseconds) {
    return poll(&(struct pollfd){host->signals, POLLIN, 0}, 1, milliseconds) > 0;
}

static rk_status await(rk_job_host *host, const rk_tool *tool, pid_t process, rk_error *error) {
    double start = rk_now();
    rk_process_exit exit = {0};
    while (exit.process != process) {
        struct pollfd watched[] = {{host->reaper.exits, POLLIN, 0}, {host->signals, POLLIN, 0}};
        poll(watched, RK_LENGTH(watched), TICK_MILLISECONDS);
        if (watched[1].revents)
            return rk_error_set(error, RK_ABORTED, "interrupted");
        if (tool->timeout > 0 && rk_now() - start > tool->timeout)
            return rk_error_set(error, RK_UNSUPPORTED, "%s did not answer within %g seconds",
                                tool->words[0], tool->timeout);
        if (rk_reaper_take_exit(&host->reaper, &exit, error) != RK_OK)
            return error->status;
    }
    if (exit.wait_status == 0)
        return RK_OK;
    return rk_error_set(error, RK_INVALID, "%s failed: %s", tool->words[0],
                        rk_last_words_of(rk_tool_output(host).text).text);
}

rk_status rk_run_tool(rk_job_host *host, rk_tool tool, rk_error *error) {
    rk_variables variables = {0};
    for (const char *const *setting = tool.variables; setting && *setting; setting++)
        rk_set_variable(&variables, "%s", *setting);
    rk_set_variable(&variables, "RANKLE_CHANNEL"); // of a Rankle that runs this one
    rk_set_variable(&variables, "UV_OVERRIDE");    // which would replace a pin unnoticed
    rk_path output = rk_tool_output(host);
    // uv reads the settings of every folder above its own, and anyone may write to /tmp.
    rk_process_request request = {tool.words, tool.folder ? tool.folder : "/", &variables,
                                  .output = output.text};
    pid_t process = 0;
    rk_status status = rk_reaper_start(&host->reaper, &request, &process, error);
    rk_variables_close(&variables);
    if (status == RK_OK)
        status = await(host, &tool, process, error);
    rk_reaper_end_all(&host->reaper, host->fork_servers.processes);
    return status;
}
