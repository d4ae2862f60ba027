#include "runtime/train/failures/folder.h"

#include <string.h>

typedef struct {
    rk_label name;
    rk_dtype dtype;
    rk_shape shape;
    size_t offset, size; // in the data
} index_entry;

rk_status rk_write_folder(rk_context *ctx, rk_storage *storage, const char *folder,
                          const rk_checkpoint *checkpoint) {
    rk_scope scope = rk_scope_open(ctx);
    int count = checkpoint->tensors.count;
    index_entry *index = RK_NEW(ctx, index_entry, count);
    size_t size = 0;
    for (int i = 0; index && i < count; i++) {
        const rk_stored_tensor *tensor = &checkpoint->tensors.items[i];
        index[i] = (index_entry){rk_label_of("%s", tensor->name), tensor->dtype, tensor->shape,
                                 size, rk_stored_bytes(tensor)};
        size += index[i].size;
    }
    char *data = RK_NEW(ctx, char, size);
    for (int i = 0; index && data && i < count; i++)
        memcpy(data + index[i].offset, checkpoint->tensors.items[i].values, index[i].size);
    rk_storage_write(ctx, storage, rk_label_of("%s/data", folder).text, data, size);
    rk_storage_write(ctx, storage, rk_label_of("%s/index", folder).text, index,
                     count * sizeof *index);
    return rk_scope_close(ctx, scope);
}

rk_checkpoint *rk_read_folder(rk_context *ctx, const rk_storage *storage, const char *folder) {
    size_t index_size = 0;
    size_t data_size = 0;
    const index_entry *index =
        rk_storage_read(storage, rk_label_of("%s/index", folder).text, &index_size);
    const char *data = rk_storage_read(storage, rk_label_of("%s/data", folder).text, &data_size);
    if (!rk_require(ctx, index && data, RK_INVALID, "cannot resume: the checkpoint %s has no %s",
                    folder, index ? "data" : "index"))
        return NULL;
    rk_checkpoint *checkpoint = rk_checkpoint_new(ctx);
    for (const index_entry *entry = index; entry < index + index_size / sizeof *index; entry++)
        if (rk_require(ctx, entry->offset + entry->size <= data_size, RK_INVALID,
                       "cannot resume: the data of the checkpoint %s is cut short", folder))
            rk_checkpoint_add(ctx, checkpoint,
                              (rk_stored_tensor){entry->name.text, entry->dtype, entry->shape,
                                                 data + entry->offset});
    return rk_failed(ctx) ? NULL : checkpoint;
}
