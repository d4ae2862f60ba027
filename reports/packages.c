#include "reports/packages.h"

#include <stdio.h>
#include <string.h>

#define PREFIX "packages:"

rk_packages_fact_name rk_name_packages_fact(const char *case_name, const char *variant) {
    rk_packages_fact_name name;
    snprintf(name.text, sizeof name.text, PREFIX "%s:%s", case_name, variant);
    return name;
}

bool rk_is_packages_fact(const char *name) {
    return name && strncmp(name, PREFIX, strlen(PREFIX)) == 0;
}

char *rk_packages_text(json_t *versions) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach(versions, name, version) {
        if (json_is_string(version))
            fprintf(stream, "%s%s==%s", ftell(stream) ? " " : "", name, json_string_value(version));
    }
    fclose(stream);
    return text;
}

json_t *rk_packages_json(const char *text) {
    json_t *versions = json_object();
    while (*(text += strspn(text, " "))) {
        const char *end = text + strcspn(text, " ");
        const char *sign = memmem(text, end - text, "==", 2);
        char name[128];
        snprintf(name, sizeof name, "%.*s", sign ? (int)(sign - text) : 0, text);
        if (sign)
            json_object_set_new(versions, name, json_stringn(sign + 2, end - sign - 2));
        text = end;
    }
    return versions;
}

char *rk_packages_only_in(const char *text, const char *other) {
    json_t *own = rk_packages_json(text);
    json_t *others = rk_packages_json(other);
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach(others, name, version) {
        if (json_equal(version, json_object_get(own, name)))
            json_object_del(own, name);
    }
    char *rest = rk_packages_text(own);
    json_decref(own);
    json_decref(others);
    return rest;
}
