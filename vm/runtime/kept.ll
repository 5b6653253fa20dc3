; Values of data types that a C program holds. Each object is a `malloc` of its own, and immortal to
; the runtime, so any number of runs may read it at once. Its real count is in a `Keeping` before it.
;
; A layout is a row of words. A tensor's has its item size and its rank. Any other has 0 and then,
; for each tag, the address of a row with the number of words and the layout of each child.

declare ptr @malloc(i64)

; One more reference. Like `tw_let_go`, this ignores null and any object that is not kept.
define ptr @tw_keep(ptr %object) nounwind {
  %is_kept = call i1 @is_kept(ptr %object)
  br i1 %is_kept, label %count, label %done
count:
  %keeping = getelementptr i8, ptr %object, i64 -$Keeping
  %earlier = atomicrmw add ptr %keeping->keepers, i64 1 monotonic
  br label %done
done:
  ret ptr %object
}

; The dead wait in a list, so that a value of any depth takes no stack.
define void @tw_let_go(ptr %first) nounwind {
entry:
  %dead = alloca ptr
  store ptr null, ptr %dead
  call void @count_down(ptr %first, ptr %dead)
  br label %next
next:
  %keeping = load ptr, ptr %dead
  %finished = icmp eq ptr %keeping, null
  br i1 %finished, label %done, label %open
open:
  %rest = load ptr, ptr %keeping->next_dead
  store ptr %rest, ptr %dead
  %object = getelementptr i8, ptr %keeping, i64 $Keeping
  %children = load i32, ptr %object->children
  br label %next_child
next_child:
  %i = phi i32 [ 0, %open ], [ %after, %drop_child ]
  %more = icmp ult i32 %i, %children
  br i1 %more, label %drop_child, label %give_back
drop_child:
  %slot = getelementptr i64, ptr %object->words, i32 %i
  %child = load ptr, ptr %slot
  call void @count_down(ptr %child, ptr %dead)
  %after = add i32 %i, 1
  br label %next_child
give_back:
  call void @free(ptr %keeping)
  br label %next
done:
  ret void
}

; Takes over a reference to each child, even when it gives null: if one is null, or for want of memory.
define ptr @tw_kept_record(i32 %tag, i32 %children, i64 %count, ptr %words) nounwind {
entry:
  br label %look
look:
  %i = phi i32 [ 0, %entry ], [ %after, %check_child ]
  %more = icmp ult i32 %i, %children
  br i1 %more, label %check_child, label %make
check_child:
  %slot = getelementptr i64, ptr %words, i32 %i
  %child = load ptr, ptr %slot
  %missing = icmp eq ptr %child, null
  %after = add i32 %i, 1
  br i1 %missing, label %undo, label %look
make:
  %word_bytes = mul i64 %count, $WORD
  %bytes = add i64 %word_bytes, $Object
  %record = call ptr @new_kept(i64 %bytes, i32 %tag, i32 %children)
  %failed = icmp eq ptr %record, null
  br i1 %failed, label %undo, label %fill
fill:
  call void @llvm.memcpy.p0.p0.i64(ptr %record->words, ptr %words, i64 %word_bytes, i1 false)
  ret ptr %record
undo:
  %j = phi i32 [ 0, %check_child ], [ 0, %make ], [ %later, %drop_child ]
  %left = icmp ult i32 %j, %children
  br i1 %left, label %drop_child, label %refuse
drop_child:
  %place = getelementptr i64, ptr %words, i32 %j
  %unused = load ptr, ptr %place
  call void @tw_let_go(ptr %unused)
  %later = add i32 %j, 1
  br label %undo
refuse:
  ret ptr null
}

; A copy of dense elements, or null if the shape is impossible or there is no memory.
define ptr @tw_kept_tensor(i64 %rank, ptr %shape, i64 %item_size, ptr %data) nounwind {
  %context = alloca [$Context x i8], align 8 ; Only its status is written.
  %bytes = call i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %tensor = call ptr @new_kept_tensor(i64 %rank, ptr %shape, i64 %bytes)
  %failed = icmp eq ptr %tensor, null
  br i1 %failed, label %done, label %fill
fill:
  %elements = load ptr, ptr %tensor->data
  call void @llvm.memcpy.p0.p0.i64(ptr %elements, ptr %data, i64 %bytes, i1 false)
  br label %done
done:
  ret ptr %tensor
}

; Replace the value in `%root`, a result on the run's heap, by one that is kept. What is shared stays
; shared, and what is kept already is not copied. Gives false for want of memory; even then, `%root`
; can be let go of.
define internal i1 @keep_result(ptr %context, ptr %root, ptr %root_layout) nounwind {
entry:
  %tasks = alloca ptr
  store ptr null, ptr %tasks
  store i64 1, ptr %context->once_depth ; The memos of `once.ll` now last until the run ends.
  %result = load ptr, ptr %root
  call ptr @tw_keep(ptr %result)
  %noted = call i1 @add_task(ptr %context, ptr %tasks, ptr %root, ptr %root_layout)
  br i1 %noted, label %next, label %refuse
next:
  %task = load ptr, ptr %tasks
  %finished = icmp eq ptr %task, null
  br i1 %finished, label %done, label %recall
recall:
  %slot = load ptr, ptr %task->task_slot
  %layout = load ptr, ptr %task->task_layout
  %rest = load ptr, ptr %task->next_task
  store ptr %rest, ptr %tasks
  call void @tw_free(ptr %context, ptr %task)
  %object = load ptr, ptr %slot
  %earlier = call ptr @tw_recall(ptr %context, ptr %layout, ptr %object)
  %is_new = icmp eq ptr %earlier, null
  br i1 %is_new, label %choose, label %share
share:
  call ptr @tw_keep(ptr %earlier)
  store ptr %earlier, ptr %slot
  br label %next
choose:
  %item_size = load i64, ptr %layout
  %is_record = icmp eq i64 %item_size, 0
  br i1 %is_record, label %record, label %tensor
record:
  %made_record = call i1 @keep_record(ptr %context, ptr %tasks, ptr %slot, ptr %layout)
  br i1 %made_record, label %remember, label %refuse
tensor:
  %made_tensor = call i1 @keep_tensor(ptr %context, ptr %slot, ptr %layout)
  br i1 %made_tensor, label %remember, label %refuse
remember:
  %copy = load ptr, ptr %slot
  %held = call ptr @tw_begin_once(ptr %context, ptr %object)
  %remembered = call ptr @tw_end_once(ptr %context, ptr %layout, ptr %held, ptr %copy)
  %no_memo = icmp eq ptr %remembered, null
  br i1 %no_memo, label %refuse, label %next
refuse:
  ret i1 false
done:
  ret i1 true
}

; The copy's children stay on the heap until their tasks are done.
define internal i1 @keep_record(ptr %context, ptr %tasks, ptr %slot, ptr %layout) nounwind {
entry:
  %object = load ptr, ptr %slot
  %tag = load i32, ptr %object->tag
  %children = load i32, ptr %object->children
  %rows = getelementptr i64, ptr %layout, i64 1
  %row_place = getelementptr i64, ptr %rows, i32 %tag
  %row = load ptr, ptr %row_place
  %count = load i64, ptr %row
  br label %next_to_keep
next_to_keep:
  %i = phi i32 [ 0, %entry ], [ %after, %keep_child ]
  %more = icmp ult i32 %i, %children
  br i1 %more, label %keep_child, label %copy
keep_child:
  %place = getelementptr i64, ptr %object->words, i32 %i
  %child = load ptr, ptr %place
  call ptr @tw_keep(ptr %child)
  %after = add i32 %i, 1
  br label %next_to_keep
copy:
  %record = call ptr @tw_kept_record(i32 %tag, i32 %children, i64 %count, ptr %object->words)
  store ptr %record, ptr %slot
  %failed = icmp eq ptr %record, null
  br i1 %failed, label %refuse, label %next_to_note
next_to_note:
  ; Last to first, so that a list's head is done before its tail, and few tasks ever wait.
  %left = phi i32 [ %children, %copy ], [ %j, %note_child ]
  %any = icmp ne i32 %left, 0
  br i1 %any, label %note_child, label %done
note_child:
  %j = sub i32 %left, 1
  %child_slot = getelementptr i64, ptr %record->words, i32 %j
  %layout_place = getelementptr i64, ptr %row, i32 %left
  %child_layout = load ptr, ptr %layout_place
  %noted = call i1 @add_task(ptr %context, ptr %tasks, ptr %child_slot, ptr %child_layout)
  br i1 %noted, label %next_to_note, label %refuse
refuse:
  ret i1 false
done:
  ret i1 true
}

define internal i1 @keep_tensor(ptr %context, ptr %slot, ptr %layout) nounwind {
  %source = load ptr, ptr %slot
  %item_size = load i64, ptr %layout
  %rank_place = getelementptr i64, ptr %layout, i64 1
  %rank = load i64, ptr %rank_place
  %bytes = call i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %source->shape, i64 %item_size)
  %tensor = call ptr @new_kept_tensor(i64 %rank, ptr %source->shape, i64 %bytes)
  store ptr %tensor, ptr %slot
  %made = icmp ne ptr %tensor, null
  br i1 %made, label %fill, label %done
fill:
  %elements = load ptr, ptr %tensor->data
  call void @copy_elements(ptr %elements, ptr %source, i64 %bytes)
  br label %done
done:
  ret i1 %made
}

; Note that the object in `%slot` is to be copied, unless it is kept already.
define internal i1 @add_task(ptr %context, ptr %tasks, ptr %slot, ptr %layout) nounwind {
  %object = load ptr, ptr %slot
  %is_kept = call i1 @is_kept(ptr %object)
  br i1 %is_kept, label %done, label %make
make:
  %task = call ptr @tw_new(ptr %context, i64 $Task, i32 0, i32 0)
  %failed = icmp eq ptr %task, null
  br i1 %failed, label %refuse, label %fill
fill:
  %rest = load ptr, ptr %tasks
  store ptr %slot, ptr %task->task_slot
  store ptr %layout, ptr %task->task_layout
  store ptr %rest, ptr %task->next_task
  store ptr %task, ptr %tasks
  br label %done
refuse:
  ret i1 false
done:
  ret i1 true
}

; Its elements are uninitialised. A negative `%bytes` gives null.
define internal ptr @new_kept_tensor(i64 %rank, ptr %shape, i64 %bytes) nounwind {
  %impossible = icmp ugt i64 %bytes, $LARGEST_BLOCK
  br i1 %impossible, label %refuse, label %make
make:
  %header = call i64 @tensor_header_bytes(i64 %rank)
  %total = add i64 %header, %bytes
  %tensor = call ptr @new_kept(i64 %total, i32 $BORROWS_ELEMENTS, i32 0)
  %failed = icmp eq ptr %tensor, null
  br i1 %failed, label %refuse, label %fill
fill:
  %data = getelementptr i8, ptr %tensor, i64 %header
  store ptr null, ptr %tensor->base
  store ptr %data, ptr %tensor->data
  call void @set_shape(ptr %tensor, i64 %rank, ptr %shape)
  ret ptr %tensor
refuse:
  ret ptr null
}

define internal ptr @new_kept(i64 %bytes, i32 %tag, i32 %children) nounwind {
  %total = add i64 %bytes, $Keeping
  %keeping = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %keeping, null
  br i1 %failed, label %refuse, label %fill
fill:
  store i64 1, ptr %keeping->keepers
  %object = getelementptr i8, ptr %keeping, i64 $Keeping
  store i32 $IMMORTAL, ptr %object->count
  store i32 %tag, ptr %object->tag
  store i32 %children, ptr %object->children
  store i32 $OFF_HEAP, ptr %object->size_class
  ret ptr %object
refuse:
  ret ptr null
}

; Drop a reference and, if it was the last, add the object to the list at `%dead`.
define internal void @count_down(ptr %object, ptr %dead) nounwind {
  %is_kept = call i1 @is_kept(ptr %object)
  br i1 %is_kept, label %count, label %done
count:
  %keeping = getelementptr i8, ptr %object, i64 -$Keeping
  %earlier = atomicrmw sub ptr %keeping->keepers, i64 1 acq_rel
  %last = icmp eq i64 %earlier, 1
  br i1 %last, label %dies, label %done
dies:
  %rest = load ptr, ptr %dead
  store ptr %rest, ptr %keeping->next_dead
  store ptr %keeping, ptr %dead
  br label %done
done:
  ret void
}

define internal i1 @is_kept(ptr %object) alwaysinline nounwind {
  %none = icmp eq ptr %object, null
  br i1 %none, label %no, label %look
look:
  %class = load i32, ptr %object->size_class
  %is_kept = icmp eq i32 %class, $OFF_HEAP
  ret i1 %is_kept
no:
  ret i1 false
}
