/* Passes a list to an exported program, and reads back a list of pairs.

       twinvm export count_runs.relay -o out --name runs
       cc count_runs.c -I out out/runs.o -lm -lpthread -o count_runs
       ./count_runs 7 7 7 2 7
*/
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runs.h"

int main(int argc, char **argv) {
    /* Cons takes over its tail. If there is no memory, the list is NULL, which the run refuses. */
    runs_List_int32 *items = runs_List_int32_Nil();
    for (int i = argc - 1; i > 0; i--) items = runs_List_int32_Cons(atoi(argv[i]), items);

    runs_List_int32_int64 *pairs;
    int32_t status = runs_run(items, &pairs);
    runs_release(items);
    if (status != RUNS_OK) return status;

    const runs_List_int32_int64 *rest = pairs;
    int32_t item;
    int64_t count;
    while (runs_List_int32_int64_is_Cons(rest, &item, &count, &rest)) {
        printf("%" PRId64 " x %" PRId32 "\n", count, item);
    }
    runs_release(pairs);
    return 0;
}
