; Checks the shortcut's arguments against their forms, and puts them on the heap.
; Each function writes a word to `%out` and gives true, or gives false to decline the call.

declare void @PyErr_Clear()
declare ptr @PyDict_New()
declare ptr @PyDict_GetItem(ptr, ptr)
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare i64 @PyDict_Size(ptr)
declare ptr @PyLong_FromVoidPtr(ptr)
declare ptr @PyList_AsTuple(ptr)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)

; The closure to call, which holds the symbols, or null. The arguments may take `%most` bytes.
define internal ptr @take_arguments(ptr %intake, ptr %plan, ptr %args, i64 %count, i64 %most) nounwind {
entry:
  %context = load ptr, ptr %intake->into
  %symbols = load ptr, ptr %intake->symbols
  %symbol_count = load i64, ptr %plan->symbol_count
  %symbol_bytes = mul i64 %symbol_count, $WORD
  call void @llvm.memset.p0.i64(ptr %symbols, i8 -1, i64 %symbol_bytes, i1 false)
  ; Arguments do not count towards the limit.
  %limit = load i64, ptr %context->memory_limit
  store i64 %most, ptr %context->memory_limit
  %parameters = load ptr, ptr %plan->parameters
  %arguments = load ptr, ptr %context->arguments
  %taken = call i1 @take_fields(ptr %intake, ptr %args, i64 %count, ptr %parameters, ptr %arguments, i64 0)
  br i1 %taken, label %make_closure, label %decline
make_closure:
  %bytes = add i64 %symbol_bytes, $Object
  %closure = call ptr @tw_new(ptr %context, i64 %bytes, i32 0, i32 0)
  %used = load i64, ptr %context->used
  %raised_limit = add i64 %limit, %used
  store i64 %raised_limit, ptr %context->memory_limit
  %failed = icmp eq ptr %closure, null
  br i1 %failed, label %decline, label %loop
loop:
  %i = phi i64 [ 0, %make_closure ], [ %after, %copy ]
  %more = icmp ult i64 %i, %symbol_count
  br i1 %more, label %copy, label %done
copy:
  ; A symbol that stood only in, say, an empty list is 0.
  %symbol = getelementptr i64, ptr %symbols, i64 %i
  %found = load i64, ptr %symbol
  %size = call i64 @llvm.smax.i64(i64 %found, i64 0)
  %word = getelementptr i64, ptr %closure->words, i64 %i
  store i64 %size, ptr %symbol
  store i64 %size, ptr %word
  %after = add i64 %i, 1
  br label %loop
decline:
  call void @PyErr_Clear()
  ret ptr null
done:
  ret ptr %closure
}

define internal i1 @take(ptr %intake, ptr %value, ptr %form, ptr %out, i64 %depth) nounwind {
entry:
  %type = load ptr, ptr %value->python_type
  %wanted_type = load ptr, ptr %form->python_class
  %right_type = icmp eq ptr %type, %wanted_type
  %shallow = icmp ult i64 %depth, $DEEPEST_SHORTCUT
  %possible = and i1 %right_type, %shallow
  br i1 %possible, label %choose, label %no
choose:
  %kind = load i64, ptr %form->kind
  %inner = add i64 %depth, 1
  switch i64 %kind, label %tensor [ i64 $TUPLE_FORM, label %tuple  i64 $LIST_FORM, label %list  i64 $DATA_FORM, label %data
                                    i64 $CARRIED_FORM, label %carried ]
tensor:
  %took_tensor = call i1 @take_tensor(ptr %intake, ptr %value, ptr %form, ptr %out)
  ret i1 %took_tensor
tuple:
  %took_tuple = call i1 @take_record(ptr %intake, ptr %value, ptr %form, ptr %out, i64 %inner)
  ret i1 %took_tuple
list:
  %took_list = call i1 @take_list(ptr %intake, ptr %value, ptr %form, ptr %out, i64 %inner)
  ret i1 %took_list
data:
  %took_data = call i1 @take_data(ptr %intake, ptr %value, ptr %form, ptr %out, i64 %inner)
  ret i1 %took_data
carried:
  %took_carried = call i1 @take_carried(ptr %intake, ptr %value, ptr %form, ptr %out)
  ret i1 %took_carried
no:
  ret i1 false
}

; The array must be dense and aligned, and have the right dtype and shape.
define internal i1 @take_tensor(ptr %intake, ptr %array, ptr %form, ptr %out) alwaysinline nounwind {
entry:
  %dtype = load ptr, ptr %array->array_dtype
  %ndim = load i32, ptr %array->array_ndim
  %flags = load i32, ptr %array->array_flags
  %shape = load ptr, ptr %array->array_shape
  %wanted_dtype = load ptr, ptr %form->dtype
  %wanted_rank = load i64, ptr %form->length
  %rank = zext i32 %ndim to i64
  %layout = and i32 %flags, $ARRAY_DENSE_AND_ALIGNED
  %right_dtype = icmp eq ptr %dtype, %wanted_dtype
  %right_rank = icmp eq i64 %rank, %wanted_rank
  %right_layout = icmp eq i32 %layout, $ARRAY_DENSE_AND_ALIGNED
  %right_type = and i1 %right_dtype, %right_rank
  %right = and i1 %right_type, %right_layout
  br i1 %right, label %check_shape, label %no
check_shape:
  %fits = call i1 @shape_fits(ptr %intake, ptr %shape, ptr %form)
  br i1 %fits, label %choose, label %no
choose:
  %context = load ptr, ptr %intake->into
  %item_size = load i64, ptr %form->item_size
  %copying = load i64, ptr %intake->copies
  %wants_copy = icmp ne i64 %copying, 0
  %has_elements = icmp ne i64 %rank, 0
  %copies = and i1 %wants_copy, %has_elements
  br i1 %copies, label %copy, label %borrow
copy:
  %copied = call i64 @copy_array(ptr %context, ptr %array, i64 %rank, i64 %item_size)
  br label %taken
borrow:
  %borrowed = call i64 @tw_from_array(ptr %context, ptr %array, i64 %item_size)
  br label %taken
taken:
  %word = phi i64 [ %copied, %copy ], [ %borrowed, %borrow ]
  store i64 %word, ptr %out
  %status = load i32, ptr %context->status
  %made = icmp eq i32 %status, $OK
  ret i1 %made
no:
  ret i1 false
}

; No shape fits a form that has no sizes.
define internal i1 @shape_fits(ptr %intake, ptr %shape, ptr %form) nounwind {
entry:
  %rank = load i64, ptr %form->length
  %wanted_shape = load ptr, ptr %form->parts
  %has_sizes = icmp ne ptr %wanted_shape, null
  br i1 %has_sizes, label %loop, label %no
loop:
  %axis = phi i64 [ 0, %entry ], [ %after, %check_axis ]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %check_axis, label %yes
check_axis:
  %place = getelementptr i64, ptr %shape, i64 %axis
  %wanted_place = getelementptr i64, ptr %wanted_shape, i64 %axis
  %size = load i64, ptr %place
  %wanted = load i64, ptr %wanted_place
  %fits = call i1 @size_fits(ptr %intake, i64 %size, i64 %wanted)
  %after = add i64 %axis, 1
  br i1 %fits, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @size_fits(ptr %intake, i64 %size, i64 %wanted) alwaysinline nounwind {
  %is_symbol = icmp slt i64 %wanted, $ANY_SIZE
  br i1 %is_symbol, label %symbolic, label %fixed
fixed:
  %any = icmp eq i64 %wanted, $ANY_SIZE
  %equal = icmp eq i64 %wanted, %size
  %fits = or i1 %any, %equal
  ret i1 %fits
symbolic:
  %symbols = load ptr, ptr %intake->symbols
  %index = sub i64 $FIRST_SYMBOL, %wanted
  %symbol = getelementptr i64, ptr %symbols, i64 %index
  %earlier = load i64, ptr %symbol
  store i64 %size, ptr %symbol
  %unbound = icmp slt i64 %earlier, 0
  %same = icmp eq i64 %earlier, %size
  %agrees = or i1 %unbound, %same
  ret i1 %agrees
}

; A tuple or a constructor's value, from a Python tuple of its fields.
define internal i1 @take_record(ptr %intake, ptr %tuple, ptr %form, ptr %out, i64 %depth) nounwind {
entry:
  %count = call i64 @hold(ptr %intake, ptr %tuple, ptr %tuple)
  %held = icmp sge i64 %count, 0
  br i1 %held, label %make, label %no
make:
  %record = call ptr @new_record(ptr %intake, ptr %form)
  %failed = icmp eq ptr %record, null
  br i1 %failed, label %no, label %fill
fill:
  store ptr %record, ptr %out
  %filled = call i1 @take_fields(ptr %intake, ptr %tuple->tuple_items, i64 %count, ptr %form, ptr %record->words, i64 %depth)
  ret i1 %filled
no:
  ret i1 false
}

define internal i1 @take_fields(ptr %intake, ptr %values, i64 %count, ptr %form, ptr %words, i64 %depth) nounwind {
entry:
  %expected = load i64, ptr %form->length
  %right_count = icmp eq i64 %count, %expected
  br i1 %right_count, label %loop, label %no
loop:
  %i = phi i64 [ 0, %entry ], [ %after, %field ]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %field, label %yes
field:
  %place = getelementptr ptr, ptr %values, i64 %i
  %value = load ptr, ptr %place
  %field_form = call ptr @field_form(ptr %form, i64 %i)
  %slot = call ptr @field_slot(ptr %form, i64 %i, ptr %words)
  %taken = call i1 @take(ptr %intake, ptr %value, ptr %field_form, ptr %slot, i64 %depth)
  %after = add i64 %i, 1
  br i1 %taken, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; A list's form has the forms of `Cons` and `Nil` for its parts.
define internal i1 @take_list(ptr %intake, ptr %list, ptr %form, ptr %out, i64 %depth) alwaysinline nounwind {
entry:
  ; Another thread might change the list, and so free its arrays, while the program runs.
  %tuple = call ptr @PyList_AsTuple(ptr %list)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %no, label %hold
hold:
  %count = call i64 @hold(ptr %intake, ptr %list, ptr %tuple)
  call void @Py_DecRef(ptr %tuple)
  %cons = call ptr @field_form(ptr %form, i64 0)
  %nil = call ptr @field_form(ptr %form, i64 1)
  %item_form = call ptr @field_form(ptr %cons, i64 0)
  %held = icmp sge i64 %count, 0
  br i1 %held, label %loop, label %no
loop:
  %i = phi i64 [ 0, %hold ], [ %after, %item ]
  %link = phi ptr [ %out, %hold ], [ %tail, %item ]
  %more = icmp ult i64 %i, %count
  %cell_form = select i1 %more, ptr %cons, ptr %nil
  %cell = call ptr @new_record(ptr %intake, ptr %cell_form)
  store ptr %cell, ptr %link
  %made = icmp ne ptr %cell, null
  %goes_on = and i1 %made, %more
  br i1 %goes_on, label %item, label %done
item:
  %place = getelementptr ptr, ptr %tuple->tuple_items, i64 %i
  %value = load ptr, ptr %place
  %head = call ptr @field_slot(ptr %cons, i64 0, ptr %cell->words)
  %tail = call ptr @field_slot(ptr %cons, i64 1, ptr %cell->words)
  %taken = call i1 @take(ptr %intake, ptr %value, ptr %item_form, ptr %head, i64 %depth)
  %after = add i64 %i, 1
  br i1 %taken, label %loop, label %no
done:
  ret i1 %made
no:
  ret i1 false
}

define internal i1 @take_data(ptr %intake, ptr %data, ptr %form, ptr %out, i64 %depth) alwaysinline nounwind {
entry:
  %reader = load ptr, ptr %form->data_reader
  %parts = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %reader, ptr %data, ptr null)
  %unreadable = icmp eq ptr %parts, null
  br i1 %unreadable, label %no, label %check_type
check_type:
  %type_name = call ptr @PyTuple_GetItem(ptr %parts, i64 0)
  %name = call ptr @PyTuple_GetItem(ptr %parts, i64 1)
  %fields = call ptr @PyTuple_GetItem(ptr %parts, i64 2)
  call void @Py_DecRef(ptr %parts) ; The value is frozen, and holds all three.
  %by_type_name = load ptr, ptr %form->constructors
  %by_name = call ptr @PyDict_GetItem(ptr %by_type_name, ptr %type_name)
  %other_type = icmp eq ptr %by_name, null
  br i1 %other_type, label %no, label %look_up
look_up:
  %address = call ptr @PyDict_GetItem(ptr %by_name, ptr %name)
  %unknown = icmp eq ptr %address, null
  br i1 %unknown, label %no, label %take_fields
take_fields:
  %constructor = call ptr @PyLong_AsVoidPtr(ptr %address)
  %taken = call i1 @take_record(ptr %intake, ptr %fields, ptr %constructor, ptr %out, i64 %depth)
  ret i1 %taken
no:
  ret i1 false
}

; Keep `%tuple`, the items of `%container`, until the call ends, and give their number. It is -1 for
; a container with items that was met before: to follow each path to it could take for ever.
define internal i64 @hold(ptr %intake, ptr %container, ptr %tuple) nounwind {
entry:
  %count = load i64, ptr %tuple->tuple_size
  %empty = icmp eq i64 %count, 0
  br i1 %empty, label %done, label %find_table
find_table:
  %existing = load ptr, ptr %intake->seen
  %first = icmp eq ptr %existing, null
  br i1 %first, label %make_table, label %make_key
make_table:
  %new = call ptr @PyDict_New()
  store ptr %new, ptr %intake->seen
  %no_table = icmp eq ptr %new, null
  br i1 %no_table, label %refuse, label %make_key
make_key:
  %seen = phi ptr [ %existing, %find_table ], [ %new, %make_table ]
  %key = call ptr @PyLong_FromVoidPtr(ptr %container)
  %no_key = icmp eq ptr %key, null
  br i1 %no_key, label %refuse, label %insert
insert:
  %before = call i64 @PyDict_Size(ptr %seen)
  call i32 @PyDict_SetItem(ptr %seen, ptr %key, ptr %tuple)
  call void @Py_DecRef(ptr %key)
  %after = call i64 @PyDict_Size(ptr %seen)
  %inserted = icmp ne i64 %before, %after
  br i1 %inserted, label %done, label %refuse
refuse:
  ret i64 -1
done:
  ret i64 %count
}

define internal ptr @new_record(ptr %intake, ptr %form) alwaysinline nounwind {
  %context = load ptr, ptr %intake->into
  %length = load i64, ptr %form->length
  %tag = load i32, ptr %form->record_tag
  %children = load i32, ptr %form->record_children
  %word_bytes = mul i64 %length, $WORD
  %bytes = add i64 %word_bytes, $Object
  %record = call ptr @tw_new(ptr %context, i64 %bytes, i32 %tag, i32 %children)
  ret ptr %record
}
