#include "harness/cli/search_words.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/array.h"

#define SPACES " \t\r\n"
#define DIGITS "0123456789"

// 0 for a byte of a word, none of which is FTS5's syntax. Beyond ASCII, a no-break space and the
// block of quotes, dashes and box lines part words too.
static size_t separator_length(const char *text) {
    if (text[0] == '\xc2' && text[1] == '\xa0')
        return 2;
    if (text[0] == '\xe2')
        return strnlen(text, 3);
    return (unsigned char)text[0] < 0x80 && !isalnum((unsigned char)text[0]);
}

static bool is_path(const char *text, size_t length) {
    static const char *const endings[] = {".py", ".c:", ".cc", ".cpp", ".hpp", ".so"};
    const char *slash = memchr(text, '/', length);
    if (slash && slash != memrchr(text, '/', length))
        return true;
    for (int i = 0; i < RK_LENGTH(endings); i++) {
        size_t size = strlen(endings[i]);
        const char *found = memmem(text, length, endings[i], size);
        if (found && (endings[i][size - 1] == ':' || !isalpha((unsigned char)found[size])))
            return true;
    }
    return false;
}

// "600000", "0x7f3a" and "rank3", but not "bf16" or "1F1B".
static bool is_number(const char *word) {
    int digits = 0;
    for (const char *rest = word; *rest; rest++)
        digits += isdigit((unsigned char)*rest) != 0;
    return digits > 2 || !word[strspn(word, DIGITS)] ||
           (digits > 0 && strncasecmp(word, "rank", strlen("rank")) == 0);
}

static bool ends_sentence(const char *text) {
    return *text == '\n' || *text == '\r' || (strchr(".;?!", *text) && text[1] == ' ');
}

// A frame of a Python traceback goes on to the end of its line, and takes in the indented line of
// source below. 0 if none starts here.
static size_t frame_length(const char *text) {
    if (strncmp(text, "File \"", strlen("File \"")) != 0)
        return 0;
    size_t length = strcspn(text, "\n");
    const char *below = text + length + (text[length] == '\n');
    size_t more = strcspn(below, "\n");
    bool is_source = memmem(below, more, "    ", 4) && !memmem(below, more, "File \"", 6);
    return is_source ? (size_t)(below - text) + more : length;
}

bool rk_next_search_word(const char **rest, rk_search_word *word) {
    bool is_first = !word->text[0];
    *word = (rk_search_word){.starts_sentence = is_first, .follows = !is_first};
    bool follows_space = is_first;
    for (const char *text = *rest; *text;) {
        size_t length = follows_space ? strcspn(text, SPACES) : 0;
        if (frame_length(text) > 0) {
            length = frame_length(text);
        } else if (is_path(text, length)) {
            word->follows = false;
            length -= ends_sentence(text + length - 1);
        } else if (text[0] == '\033' && text[1] == '[') {
            length = 2 + strspn(text + 2, DIGITS ";");
            length += text[length] == 'm';
        } else if (separator_length(text) == 0) {
            for (length = 0; separator_length(text + length) == 0;)
                length++;
            snprintf(word->text, sizeof word->text, "%.*s", (int)length, text);
            if (!is_number(word->text)) {
                *rest = text + length;
                return true;
            }
            word->follows = false;
        } else {
            length = separator_length(text);
            word->starts_sentence = word->starts_sentence || ends_sentence(text);
            word->follows = word->follows && !word->starts_sentence;
        }
        text += length;
        follows_space = strchr(SPACES, text[-1]);
    }
    return false;
}

// Whether the word is one of those that the separator encloses in the list.
static bool is_listed(const char *list, char separator, const char *word) {
    return strcasestr(list, rk_label_of("%c%s%c", separator, word, separator).text);
}

bool rk_is_stop_word(const char *word) {
    static const char english[] =
        " about after again all also am an and any are as at be because been before being between "
        "both but by can cannot could did didn do does doesn don during each for from get gets "
        "getting got had has have how if in into is isn it its just like may me might more most "
        "much must my no nor not of off on one only onto or other others our out over own please "
        "same seem seems should since so some such than that the their them then there these they "
        "this those through to too under until up us use used uses using usually very via was we "
        "were what when where whether which while who whose why will with within without would "
        "you your ";
    static const char of_any_log[] =
        " args assertionerror bug call code cuda def error exception f32 failed file fix frame "
        "help i32 i64 impl indexerror info issue keyerror kwargs line main milliseconds ms "
        "numelin numelout optype posted problem properly py python pytorch raise ran recent "
        "return runtimeerror self seqnum timing torch traceback typeerror valueerror version "
        "warning work working worknccl works ";
    return !word[0] || !word[1] || is_listed(english, ' ', word) ||
           is_listed(of_any_log, ' ', word);
}

rk_label rk_synonyms_of(const char *word) {
    static const char *const synonyms[] = {
        "|allreduce|all reduce|",
        "|allgather|all gather|",
        "|alltoall|all to all|",
        "|reducescatter|reduce scatter|",
        "|recv|irecv|receive|",
        "|hang|hangs|hanging|hung|stuck|freezes|deadlock|deadlocks|",
        "|grad|grads|gradient|gradients|",
        "|param|params|parameter|parameters|",
        "|sync|synced|synchronize|synchronized|synchronised|",
        "|async|asynchronous|",
        "|ckpt|checkpoint|",
        "|eval|evaluation|validation|",
        "|duplicate|duplicated|duplication|repeated|",
        "|dataloader|loader|",
        "|dataset|data set|",
        "|microbatch|microbatches|micro batch|",
        "|oom|out of memory|",
        "|lr|learning rate|",
        "|rng|generator|",
        "|moe|expert|experts|",
        "|ddp|distributeddataparallel|",
        "|fsdp|fsdp2|fullyshardeddataparallel|",
        "|syncbn|syncbatchnorm|",
        "|bf16|bfloat16|",
        "|f16|fp16|float16|half precision|",
    };
    for (int i = 0; i < RK_LENGTH(synonyms); i++)
        if (is_listed(synonyms[i], '|', word))
            return rk_label_of("%s", synonyms[i] + 1);
    return rk_label_of("%s|", word);
}

int rk_camel_case_head(const char *word) {
    for (int i = 1; word[i]; i++)
        if (islower((unsigned char)word[i - 1]) && isupper((unsigned char)word[i]) &&
            islower((unsigned char)word[i + 1]))
            return i;
    return 0;
}
