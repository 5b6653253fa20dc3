; Failing, freeing, and the rarer cases of `making.ll`. Neither file needs an operating system, only
; `tw_allocate_fresh` and `tw_free_large`.

; Say where the run ends and, unless that is known already, why.
define void @tw_fail(ptr %context, i32 %status, i64 %site) cold nounwind {
  %earlier = load i32, ptr %context->status
  %first = icmp eq i32 %earlier, $OK
  %cause = select i1 %first, i32 %status, i32 %earlier
  store i32 %cause, ptr %context->status
  store i64 %site, ptr %context->site
  ret void
}

; A tensor over elements that something else keeps alive.
define ptr @tw_borrow(ptr %context, i64 %rank, ptr %shape, ptr %data) nounwind {
  %bytes = call i64 @tensor_header_bytes(i64 %rank)
  %tensor = call ptr @tw_new(ptr %context, i64 %bytes, i32 $BORROWS_ELEMENTS, i32 0)
  %failed = icmp eq ptr %tensor, null
  br i1 %failed, label %done, label %fill
fill:
  store ptr %data, ptr %tensor->data
  call void @set_shape(ptr %tensor, i64 %rank, ptr %shape)
  br label %done
done:
  ret ptr %tensor
}

; As `tw_alias`, where the header of `%source` cannot be reused.
define ptr @tw_new_alias(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source) nounwind {
entry:
  %has_gaps = call i1 @has_gaps(ptr %source)
  br i1 %has_gaps, label %with_gaps, label %make
refuse:
  ret ptr null
with_gaps:
  %reshaped = call ptr @reshape_with_gaps(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source)
  ret ptr %reshaped
make:
  %data = load ptr, ptr %source->data
  %alias = call ptr @tw_borrow(ptr %context, i64 %rank, ptr %shape, ptr %data)
  %failed = icmp eq ptr %alias, null
  br i1 %failed, label %refuse, label %fill
fill:
  ; Going straight to the root keeps a loop of reshapes from building a chain.
  %root = call ptr @root_of(ptr %source)
  %source_tag = load i32, ptr %source->tag
  %has_grown = icmp eq i32 %source_tag, $GROWN
  %tag = select i1 %has_grown, i32 $GROWN, i32 $BORROWS_ELEMENTS
  store i32 %tag, ptr %alias->tag
  call void @retain(ptr %root)
  call void @release(ptr %context, ptr %source)
  store ptr %root, ptr %alias->base
  store i32 1, ptr %alias->children
  ret ptr %alias
}

; Free an object whose last reference has gone, and all that only it kept alive. The dead wait in a
; list through their first words, so that a value of any depth takes no stack.
define void @tw_free(ptr %context, ptr %first) nounwind {
entry:
  br label %visit
visit:
  %object = phi ptr [ %first, %entry ], [ %waiting, %pop ]
  %earlier = phi ptr [ null, %entry ], [ %rest, %pop ]
  %children = load i32, ptr %object->children
  br label %next_child
next_child:
  %i = phi i32 [ 0, %visit ], [ %after, %survives ], [ %after, %decrement ], [ %after, %dies ]
  %waiting = phi ptr [ %earlier, %visit ], [ %waiting, %survives ], [ %waiting, %decrement ], [ %child, %dies ]
  %more = icmp ult i32 %i, %children
  br i1 %more, label %drop_child, label %give_back
drop_child:
  %after = add i32 %i, 1
  %slot = getelementptr i64, ptr %object->words, i32 %i
  %child = load ptr, ptr %slot
  %count = load i32, ptr %child->count
  %last = icmp eq i32 %count, 1
  br i1 %last, label %dies, label %survives
dies:
  store ptr %waiting, ptr %child
  br label %next_child
survives:
  %mortal = icmp sgt i32 %count, $IMMORTAL
  br i1 %mortal, label %decrement, label %next_child
decrement:
  %fewer = sub i32 %count, 1
  store i32 %fewer, ptr %child->count
  br label %next_child
give_back:
  call void @deallocate(ptr %context, ptr %object)
  %finished = icmp eq ptr %waiting, null
  br i1 %finished, label %done, label %pop
pop:
  %rest = load ptr, ptr %waiting
  br label %visit
done:
  ret void
}

; As `tw_take_apart`, where `%object` lives on.
define void @tw_share_children(ptr %context, ptr %object) nounwind {
entry:
  %children = load i32, ptr %object->children
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %after, %share ]
  %more = icmp ult i32 %i, %children
  br i1 %more, label %share, label %done
share:
  %slot = getelementptr i64, ptr %object->words, i32 %i
  %child = load ptr, ptr %slot
  call void @retain(ptr %child)
  %after = add i32 %i, 1
  br label %loop
done:
  call void @release(ptr %context, ptr %object)
  ret void
}

; The size of a tensor's elements, or -1 with the context's status set. An empty tensor's other
; axes must be possible too, as NumPy has it, and so strides never overflow.
define i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size) nounwind {
entry:
  br label %loop
loop:
  %axis = phi i64 [ 0, %entry ], [ %after, %multiply ]
  %span = phi i64 [ %item_size, %entry ], [ %product, %multiply ]
  %empty = phi i1 [ false, %entry ], [ %now_empty, %multiply ]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %multiply, label %done
multiply:
  %place = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %place
  %zero = icmp eq i64 %size, 0
  %now_empty = or i1 %empty, %zero
  %factor = select i1 %zero, i64 1, i64 %size
  %checked = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %span, i64 %factor)
  %product = extractvalue { i64, i1 } %checked, 0
  %overflow = extractvalue { i64, i1 } %checked, 1
  %negative = icmp slt i64 %product, 0
  %impossible = or i1 %overflow, %negative
  %after = add i64 %axis, 1
  br i1 %impossible, label %refuse, label %loop
refuse:
  store i32 $SIZE_OVERFLOW, ptr %context->status
  ret i64 -1
done:
  %bytes = select i1 %empty, i64 0, i64 %span
  ret i64 %bytes
}
