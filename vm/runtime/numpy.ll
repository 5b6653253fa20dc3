; Tensors to and from NumPy arrays. The caller is attached to the interpreter.

@PyArray_Type = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)

; The word for a dense array: a scalar's bits, or a tensor over the array's own elements.
; It is 0, with the context's status set, if there is no memory.
define i64 @tw_from_array(ptr %context, ptr %array, i64 %item_size) nounwind {
entry:
  %word = alloca i64
  %elements = load ptr, ptr %array->array_data
  %ndim = load i32, ptr %array->array_ndim
  %rank = zext i32 %ndim to i64
  %scalar = icmp eq i64 %rank, 0
  br i1 %scalar, label %unbox, label %borrow
unbox:
  store i64 0, ptr %word
  call void @llvm.memcpy.p0.p0.i64(ptr %word, ptr %elements, i64 %item_size, i1 false)
  %bits = load i64, ptr %word
  ret i64 %bits
borrow:
  %shape = load ptr, ptr %array->array_shape
  %tensor = call ptr @tw_borrow(ptr %context, i64 %rank, ptr %shape, ptr %elements)
  %address = ptrtoint ptr %tensor to i64
  ret i64 %address
}

; An array that shares memory with nothing else. If `%may_take`, and the run has a block that holds
; just these elements, the array takes it over; small tensors, inputs and constants are copied.
define ptr @tw_to_array(ptr %context, i64 %word, ptr %dtype, i64 %rank, i64 %item_size, i32 %may_take) nounwind {
entry:
  %bits = alloca i64
  %scalar = icmp eq i64 %rank, 0
  br i1 %scalar, label %box, label %look
box:
  store i64 %word, ptr %bits
  br label %copy
look:
  %tensor = inttoptr i64 %word to ptr
  %tensor_shape = getelementptr i8, ptr %tensor->shape, i64 0
  %data = load ptr, ptr %tensor->data
  %root = call ptr @root_of(ptr %tensor)
  %tag = load i32, ptr %root->tag
  %class = load i32, ptr %root->size_class
  %ours = icmp eq i32 %tag, $OWNS_ELEMENTS
  %large = icmp eq i32 %class, 0
  %allowed = icmp ne i32 %may_take, 0
  %has_gaps = call i1 @has_gaps(ptr %tensor)
  %detachable = and i1 %ours, %large
  %suits = select i1 %has_gaps, i1 false, i1 %detachable
  %takes = and i1 %suits, %allowed
  br i1 %takes, label %take, label %copy
take:
  %view = call ptr @new_array(ptr %dtype, i64 %rank, ptr %tensor_shape, ptr %data, i32 $ARRAY_WRITEABLE)
  %taken = call ptr @hand_over(ptr %context, ptr %root, ptr %view)
  ret ptr %taken
copy:
  %shape = phi ptr [ null, %box ], [ %tensor_shape, %look ]
  %source = phi ptr [ null, %box ], [ %tensor, %look ]
  %array = call ptr @new_array(ptr %dtype, i64 %rank, ptr %shape, ptr null, i32 0)
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %done, label %measure
measure:
  %axis = phi i64 [ 0, %copy ], [ %after, %multiply ]
  %bytes = phi i64 [ %item_size, %copy ], [ %product, %multiply ]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %multiply, label %fill
multiply:
  %place = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %place
  %product = mul i64 %bytes, %size
  %after = add i64 %axis, 1
  br label %measure
fill:
  %elements = load ptr, ptr %array->array_data
  br i1 %scalar, label %fill_scalar, label %fill_tensor
fill_scalar:
  call void @llvm.memcpy.p0.p0.i64(ptr %elements, ptr %bits, i64 %bytes, i1 false)
  br label %done
fill_tensor:
  call void @copy_elements(ptr %elements, ptr %source, i64 %bytes)
  br label %done
done:
  ret ptr %array
}

; A capsule that keeps a block's memory from being reused, or going back to the system.
define ptr @tw_hold_block(ptr %block) nounwind {
  call void @lock(ptr @spare_lock)
  %holders = load i64, ptr %block->holders
  %more = add i64 %holders, 1
  store i64 %more, ptr %block->holders
  call void @unlock(ptr @spare_lock)
  %capsule = call ptr @PyCapsule_New(ptr %block, ptr null, ptr @drop_capsule)
  ret ptr %capsule
}

; Make `%array`, which may be null, the owner of the block that holds `%root`.
define internal ptr @hand_over(ptr %context, ptr %root, ptr %array) alwaysinline nounwind {
entry:
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %refuse, label %wrap
wrap:
  %block = call ptr @block_of(ptr %root)
  %capsule = call ptr @PyCapsule_New(ptr %block, ptr null, ptr @drop_capsule)
  %no_capsule = icmp eq ptr %capsule, null
  br i1 %no_capsule, label %refuse, label %detach
detach:
  %same_block = call ptr @detach(ptr %context, ptr %root)
  store i32 $IMMORTAL, ptr %root->count
  store i32 $BORROWS_ELEMENTS, ptr %root->tag
  call i32 @PyArray_SetBaseObject(ptr %array, ptr %capsule)
  ret ptr %array
refuse:
  call void @Py_DecRef(ptr %array)
  ret ptr null
}

define internal void @drop_capsule(ptr %capsule) nounwind {
  %block = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @give_block(ptr %block)
  call void @rouse_ticker()
  ret void
}

define internal ptr @new_array(ptr %dtype, i64 %rank, ptr %shape, ptr %data, i32 %flags) alwaysinline nounwind {
  %ndim = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %ndim, ptr %shape, ptr null, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}
