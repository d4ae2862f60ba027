// A pickle is a program for a stack machine. This machine has only the opcodes that make plain
// data. It never recurses, and the memo holds references, so a value costs the same however often
// it is repeated.
#include <stdlib.h>

#include "harness/diagnose/flight_recorder/parsed_value.h"
#include "runtime/base/array.h"

// As in Python's pickletools.
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

typedef struct {
    rk_arena *arena;
    const unsigned char *next, *end;
    RK_ARRAY(rk_parsed *) stack, memo;
    int marks[RK_MAX_NESTING], mark_count;
    const char *problem;
} machine;

static const char too_large[] = "it holds more than fits in memory";

static bool fail(machine *m, const char *problem) {
    m->problem = m->problem ? m->problem : problem;
    return false;
}

static bool skip(machine *m, uint64_t size) {
    if (size > (uint64_t)(m->end - m->next))
        return fail(m, "it is cut short");
    m->next += size;
    return true;
}

static uint64_t take_number(machine *m, int size) {
    uint64_t number = 0;
    if (skip(m, size))
        for (int i = 1; i <= size; i++)
            number = number << 8 | m->next[-i];
    return number;
}

static bool push(machine *m, rk_parsed *value) {
    bool has_room = value && m->stack.count < RK_MAX_ARENA_BYTES / 64;
    return (has_room && RK_PUSH(&m->stack, value)) || fail(m, too_large);
}

static bool push_new(machine *m, rk_parsed value) {
    return push(m, rk_parsed_new(m->arena, value));
}

static bool push_integer(machine *m, int64_t integer) {
    return push_new(m, (rk_parsed){.kind = RK_PARSED_INTEGER, .integer = integer});
}

static bool push_signed(machine *m, int size) {
    if (size > 8)
        return skip(m, size) && push_new(m, (rk_parsed){.kind = RK_PARSED_REAL});
    uint64_t sign = size ? (uint64_t)1 << (8 * size - 1) : 0;
    return push_integer(m, (int64_t)((take_number(m, size) ^ sign) - sign));
}

static bool push_text(machine *m, int length_size) {
    uint64_t length = take_number(m, length_size);
    const char *text = (const char *)m->next;
    return skip(m, length) &&
           push_new(m, (rk_parsed){.kind = RK_PARSED_TEXT, .count = (int)length, .text = text});
}

// The values above the last mark.
static int depth(const machine *m) {
    return m->stack.count - (m->mark_count ? m->marks[m->mark_count - 1] : 0);
}

static bool needs(machine *m, int count) {
    return (m->stack.items && depth(m) >= count) || fail(m, "an opcode lacks its operands");
}

static int pop_mark(machine *m) {
    int count = depth(m);
    if (m->mark_count == 0)
        return fail(m, "an opcode lacks its mark");
    m->mark_count--;
    return count;
}

static bool move_into(machine *m, rk_parsed *container, int count) {
    m->stack.count -= count;
    return (container &&
            (count == 0 ||
             rk_parsed_extend(m->arena, container, m->stack.items + m->stack.count, count))) ||
           fail(m, too_large);
}

static bool make_tuple(machine *m, int count) {
    rk_parsed *tuple = rk_parsed_new(m->arena, (rk_parsed){.kind = RK_PARSED_LIST});
    return (count == 0 || needs(m, count)) && move_into(m, tuple, count) && push(m, tuple);
}

static bool add_items(machine *m, rk_parsed_kind kind, int count) {
    if (!needs(m, count + 1))
        return false;
    rk_parsed *container = m->stack.items[m->stack.count - count - 1];
    if (container->kind != kind || (kind == RK_PARSED_DICT && count % 2))
        return fail(m, "items are added to something that cannot take them");
    return move_into(m, container, count);
}

// Picklers number the memo in order, from 0 or 1. A far index would only be a way to claim memory.
static bool remember(machine *m, uint64_t index) {
    if (!needs(m, 1))
        return false;
    if (index > (uint64_t)m->memo.count + 1 || index >= RK_MAX_ARENA_BYTES / 64)
        return fail(m, "a memo index is out of order");
    while ((uint64_t)m->memo.count <= index)
        if (!RK_PUSH(&m->memo, NULL))
            return fail(m, too_large);
    m->memo.items[index] = m->stack.items[m->stack.count - 1];
    return true;
}

static bool recall(machine *m, uint64_t index) {
    if (index >= (uint64_t)m->memo.count || !m->memo.items[index])
        return fail(m, "a memo index refers to nothing");
    return push(m, m->memo.items[index]);
}

static bool step(machine *m, int opcode) {
    switch (opcode) {
    case PROTO:
        return take_number(m, 1) <= 5 || fail(m, "its protocol is newer than 5");
    case FRAME:
        return skip(m, 8);
    case MARK:
        if (m->mark_count == RK_MAX_NESTING)
            return fail(m, "it is nested too deeply");
        m->marks[m->mark_count++] = m->stack.count;
        return true;
    case NONE:
        return push_new(m, (rk_parsed){.kind = RK_PARSED_NONE});
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(m, opcode == NEWTRUE);
    case BININT1:
    case BININT2:
        return push_integer(m, (int64_t)take_number(m, opcode == BININT1 ? 1 : 2));
    case BININT:
    case LONG1:
        return push_signed(m, opcode == BININT ? 4 : (int)take_number(m, 1));
    case BINFLOAT:
        return skip(m, 8) && push_new(m, (rk_parsed){.kind = RK_PARSED_REAL});
    case SHORT_BINUNICODE:
    case SHORT_BINSTRING:
    case SHORT_BINBYTES:
        return push_text(m, 1);
    case BINUNICODE:
    case BINSTRING:
    case BINBYTES:
        return push_text(m, 4);
    case EMPTY_DICT:
        return push_new(m, (rk_parsed){.kind = RK_PARSED_DICT});
    case EMPTY_LIST:
    case EMPTY_TUPLE:
        return make_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
    case TUPLE:
        return make_tuple(m, opcode == TUPLE ? pop_mark(m) : opcode - TUPLE1 + 1);
    case APPEND:
    case APPENDS:
        return add_items(m, RK_PARSED_LIST, opcode == APPEND ? 1 : pop_mark(m));
    case SETITEM:
    case SETITEMS:
        return add_items(m, RK_PARSED_DICT, opcode == SETITEM ? 2 : pop_mark(m));
    case BINPUT:
    case LONG_BINPUT:
        return remember(m, take_number(m, opcode == BINPUT ? 1 : 4));
    case MEMOIZE:
        return remember(m, m->memo.count);
    case BINGET:
    case LONG_BINGET:
        return recall(m, take_number(m, opcode == BINGET ? 1 : 4));
    default:
        return fail(m, "the opcode makes no plain data, and nothing else is read");
    }
}

rk_status rk_parse_pickle(rk_arena *arena, const char *bytes, size_t size, const rk_parsed **root,
                          rk_error *error) {
    const unsigned char *start = (const unsigned char *)bytes;
    machine m = {.arena = arena, .next = start, .end = start + size};
    const unsigned char *at = start;
    *root = NULL;
    while (!m.problem && !*root) {
        at = m.next;
        if (!skip(&m, 1))
            break;
        if (*at != STOP)
            step(&m, *at);
        else if (m.stack.count == 1 && m.mark_count == 0)
            *root = m.stack.items[0];
        else
            fail(&m, "it stops without one whole value");
    }
    free(m.stack.items);
    free(m.memo.items);
    return *root ? RK_OK
                 : rk_error_set(error, RK_INVALID, "byte %td of the pickle: %s", at - start,
                                m.problem);
}
