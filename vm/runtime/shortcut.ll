; A whole call without any Python code, when the arguments are already in the form that engines
; take. Anything else, right or wrong, is declined and left to the conversion that they share.

@_Py_NotImplementedStruct = external global i8
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)

; A `METH_FASTCALL` function that may give `NotImplemented`. Its `self` starts with the address of a
; `Shortcut`, and a callable that takes a context and gives its result or raises its error.
define ptr @tw_shortcut(ptr %self, ptr %args, i64 %count) nounwind {
entry:
  %intake = alloca [$Intake x i8], align 8
  %plan_address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan = call ptr @PyLong_AsVoidPtr(ptr %plan_address)
  %symbol_count = load i64, ptr %plan->symbol_count
  %symbols = alloca i64, i64 %symbol_count
  %settings = load ptr, ptr %plan->run_settings
  %context = call ptr @open(ptr %settings)
  %no_context = icmp eq ptr %context, null
  br i1 %no_context, label %refuse, label %prepare
refuse:
  ret ptr null
prepare:
  store ptr %context, ptr %intake->into
  store ptr %symbols, ptr %intake->symbols
  store ptr null, ptr %intake->seen
  store ptr null, ptr %intake->parked
  %step = load i64, ptr %plan->is_step
  store i64 %step, ptr %intake->copies
  %is_step = icmp ne i64 %step, 0
  br i1 %is_step, label %take_step, label %take_call
take_step:
  %step_closure = call ptr @take_step_arguments(ptr %intake, ptr %plan, ptr %args, i64 %count)
  br label %taken
take_call:
  %call_closure = call ptr @take_arguments(ptr %intake, ptr %plan, ptr %args, i64 %count, i64 -1)
  br label %taken
taken:
  %closure = phi ptr [ %step_closure, %take_step ], [ %call_closure, %take_call ]
  %declined = icmp eq ptr %closure, null
  br i1 %declined, label %give_up, label %run
give_up:
  %parked = load ptr, ptr %intake->parked
  %too_late = icmp ne ptr %parked, null
  br i1 %too_late, label %no_memory, label %decline
no_memory:
  call ptr @PyErr_NoMemory()
  br label %close
decline:
  call void @Py_IncRef(ptr @_Py_NotImplementedStruct)
  br label %close
run:
  %code = load ptr, ptr %plan->code
  %status = call i32 @tw_run_unlocked(ptr %context, ptr %code, ptr %closure)
  switch i32 %status, label %leave_to_python [ i32 $OK, label %succeeded  i32 $HOST_RAISED, label %close ]
succeeded:
  %form = load ptr, ptr %plan->result_form
  %intricate = icmp eq ptr %form, null
  br i1 %intricate, label %leave_to_python, label %convert
convert:
  %word = load i64, ptr %context->result
  %may_take = select i1 %is_step, i32 0, i32 1
  %value = call ptr @to_python(ptr %context, i64 %word, ptr %form, i32 %may_take)
  br i1 %is_step, label %park, label %close
park:
  call void @end_step(ptr %intake, ptr %plan)
  br label %close
leave_to_python:
  store ptr %symbols, ptr %context->request
  %finish = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %address = ptrtoint ptr %context to i64
  %finished = call ptr @call_python(ptr %finish, i64 %address)
  br label %close
close:
  %result = phi ptr [ @_Py_NotImplementedStruct, %decline ], [ null, %no_memory ], [ null, %run ],
                    [ %value, %convert ], [ %value, %park ], [ %finished, %leave_to_python ]
  call void @close(ptr %context)
  %seen = load ptr, ptr %intake->seen
  call void @Py_DecRef(ptr %seen)
  ret ptr %result
}

; A tensor or a carried value, or a tuple of such values.
define internal ptr @to_python(ptr %context, i64 %word, ptr %form, i32 %may_take) nounwind {
entry:
  %kind = load i64, ptr %form->kind
  %length = load i64, ptr %form->length
  switch i64 %kind, label %make_array [ i64 $TUPLE_FORM, label %make_tuple  i64 $CARRIED_FORM, label %carried ]
carried:
  %integer = call ptr @give_carried(i64 %word, ptr %form)
  ret ptr %integer
make_array:
  %dtype = load ptr, ptr %form->dtype
  %item_size = load i64, ptr %form->item_size
  %array = call ptr @tw_to_array(ptr %context, i64 %word, ptr %dtype, i64 %length, i64 %item_size, i32 %may_take)
  ret ptr %array
make_tuple:
  %record = inttoptr i64 %word to ptr
  %tuple = call ptr @PyTuple_New(i64 %length)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %refuse, label %loop
loop:
  %i = phi i64 [ 0, %make_tuple ], [ %after, %insert ]
  %more = icmp ult i64 %i, %length
  br i1 %more, label %convert, label %done
convert:
  %field_form = call ptr @field_form(ptr %form, i64 %i)
  %slot = call ptr @field_slot(ptr %form, i64 %i, ptr %record->words)
  %field_word = load i64, ptr %slot
  %field = call ptr @to_python(ptr %context, i64 %field_word, ptr %field_form, i32 %may_take)
  %no_field = icmp eq ptr %field, null
  br i1 %no_field, label %refuse, label %insert
insert:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %i, ptr %field)
  %after = add i64 %i, 1
  br label %loop
refuse:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
done:
  ret ptr %tuple
}

define internal ptr @field_form(ptr %form, i64 %index) alwaysinline nounwind {
  %forms = load ptr, ptr %form->parts
  %place = getelementptr ptr, ptr %forms, i64 %index
  %field_form = load ptr, ptr %place
  ret ptr %field_form
}

define internal ptr @field_slot(ptr %form, i64 %index, ptr %words) alwaysinline nounwind {
  %positions = load ptr, ptr %form->positions
  %place = getelementptr i64, ptr %positions, i64 %index
  %position = load i64, ptr %place
  %slot = getelementptr i64, ptr %words, i64 %position
  ret ptr %slot
}
