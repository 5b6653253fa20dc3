; What streams need. Between steps, a heap is parked in a context that never runs, which a capsule
; owns. The shortcut can take a whole step too.

; A capsule that takes over all of a run's heap, or null with `MemoryError` pending.
define ptr @tw_park_heap(ptr %context) nounwind {
entry:
  %parked = call ptr @calloc(i64 1, i64 $Context)
  %no_memory = icmp eq ptr %parked, null
  br i1 %no_memory, label %refuse, label %wrap
wrap:
  %capsule = call ptr @PyCapsule_New(ptr %parked, ptr null, ptr @drop_parked_heap)
  %no_capsule = icmp eq ptr %capsule, null
  br i1 %no_capsule, label %refuse, label %move
move:
  call void @move_heap(ptr %parked, ptr %context)
  ret ptr %capsule
refuse:
  call void @free(ptr %parked)
  %null = call ptr @PyErr_NoMemory()
  ret ptr null
}

; Empty a capsule into a run that has allocated nothing yet.
define void @tw_resume_heap(ptr %context, ptr %capsule) nounwind {
  %parked = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @move_heap(ptr %context, ptr %parked)
  ret void
}

define internal void @drop_parked_heap(ptr %capsule) nounwind {
  %parked = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @sweep(ptr %parked)
  call void @free(ptr %parked)
  call void @rouse_ticker()
  ret void
}

define internal void @move_heap(ptr %to, ptr %from) nounwind {
  call void @llvm.memcpy.p0.p0.i64(ptr %to->blocks, ptr %from->blocks, i64 $HEAP_STATE, i1 false)
  call void @llvm.memset.p0.i64(ptr %from->blocks, i8 0, i64 $HEAP_STATE, i1 false)
  %first = load ptr, ptr %to->blocks
  call void @link(ptr %to->blocks, ptr %first)
  ret void
}

; `take_arguments` for a step, whose last argument is a parked heap. Nothing of a call that is
; declined may be left on that heap, so the arguments are tried on the run's own first.
define internal ptr @take_step_arguments(ptr %intake, ptr %plan, ptr %args, i64 %with_heap) nounwind {
entry:
  %context = load ptr, ptr %intake->into
  %limit = load i64, ptr %context->memory_limit
  %count = sub i64 %with_heap, 1
  %trial = call ptr @take_arguments(ptr %intake, ptr %plan, ptr %args, i64 %count, i64 $MOST_COPIED)
  %declined = icmp eq ptr %trial, null
  br i1 %declined, label %decline, label %start_again
start_again:
  call void @sweep(ptr %context)
  store i64 %limit, ptr %context->memory_limit
  %seen = load ptr, ptr %intake->seen
  store ptr null, ptr %intake->seen
  call void @Py_DecRef(ptr %seen)
  %last = getelementptr ptr, ptr %args, i64 %count
  %capsule = load ptr, ptr %last
  %parked = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  store ptr %parked, ptr %intake->parked
  call void @move_heap(ptr %context, ptr %parked)
  %closure = call ptr @take_arguments(ptr %intake, ptr %plan, ptr %args, i64 %count, i64 -1)
  ret ptr %closure
decline:
  ret ptr null
}

; Once the result has been converted, leave only the carried values on the heap, and park it again.
define internal void @end_step(ptr %intake, ptr %plan) nounwind {
  %context = load ptr, ptr %intake->into
  %counted = load i64, ptr %plan->result_is_counted
  %is_object = icmp ne i64 %counted, 0
  br i1 %is_object, label %release, label %park
release:
  %result = load ptr, ptr %context->result
  call void @release(ptr %context, ptr %result)
  br label %park
park:
  %parked = load ptr, ptr %intake->parked
  call void @move_heap(ptr %parked, ptr %context)
  ret void
}

; A carried value comes and goes as its word, in a Python integer.
define internal i1 @take_carried(ptr %intake, ptr %integer, ptr %form, ptr %out) nounwind {
  %value = call ptr @PyLong_AsVoidPtr(ptr %integer)
  store ptr %value, ptr %out
  %its_form = load ptr, ptr %form->parts
  %fits = call i1 @carried_fits(ptr %intake, ptr %value, ptr %its_form)
  ret i1 %fits
}

define internal ptr @give_carried(i64 %word, ptr %form) nounwind {
entry:
  %value = inttoptr i64 %word to ptr
  %counted = load i64, ptr %form->length
  %is_object = icmp ne i64 %counted, 0
  br i1 %is_object, label %retain, label %box
retain:
  call void @retain(ptr %value)
  br label %box
box:
  %integer = call ptr @PyLong_FromVoidPtr(ptr %value)
  ret ptr %integer
}

; Checks the shapes of tensors, also in tuples. Those in data types have been proved by their types.
define internal i1 @carried_fits(ptr %intake, ptr %value, ptr %form) nounwind {
entry:
  %kind = load i64, ptr %form->kind
  %length = load i64, ptr %form->length
  switch i64 %kind, label %yes [ i64 $TENSOR_FORM, label %tensor  i64 $TUPLE_FORM, label %loop ]
tensor:
  %fits = call i1 @shape_fits(ptr %intake, ptr %value->shape, ptr %form)
  ret i1 %fits
loop:
  %i = phi i64 [ 0, %entry ], [ %after, %field ]
  %more = icmp ult i64 %i, %length
  br i1 %more, label %field, label %yes
field:
  %field_form = call ptr @field_form(ptr %form, i64 %i)
  %slot = call ptr @field_slot(ptr %form, i64 %i, ptr %value->words)
  %part = load ptr, ptr %slot
  %part_fits = call i1 @carried_fits(ptr %intake, ptr %part, ptr %field_form)
  %after = add i64 %i, 1
  br i1 %part_fits, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; A tensor with a copy of an array's elements, as a step may keep it. See `tw_from_array`.
define internal i64 @copy_array(ptr %context, ptr %array, i64 %rank, i64 %item_size) nounwind {
  %shape = load ptr, ptr %array->array_shape
  %tensor = call ptr @tw_new_tensor(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %word = ptrtoint ptr %tensor to i64
  %failed = icmp eq ptr %tensor, null
  br i1 %failed, label %done, label %fill
fill:
  %bytes = call i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %from = load ptr, ptr %array->array_data
  %to = load ptr, ptr %tensor->data
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  br label %done
done:
  ret i64 %word
}
