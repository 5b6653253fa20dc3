; A run's heap: a list of blocks, each one large object or a chunk of small ones.
; With poison on, every object is large, so that each has guard bytes and a leak leaves a block.

; An object that the last chunk cannot give.
define ptr @tw_allocate_fresh(ptr %context, i64 %bytes, i64 %alignment) nounwind {
entry:
  %size = call i64 @round_up(i64 %bytes, i64 %alignment)
  %small = icmp ule i64 %bytes, $LARGEST_SMALL
  %poison = load i64, ptr %context->poison
  %plain = icmp eq i64 %poison, $NO_POISON
  %carved = and i1 %small, %plain
  %cost = select i1 %carved, i64 %size, i64 %bytes
  %used = load i64, ptr %context->used
  %limit = load i64, ptr %context->memory_limit
  %total = add i64 %used, %cost
  %allowed = icmp ule i64 %total, %limit
  br i1 %allowed, label %granted, label %refuse
refuse:
  store i32 $OVER_MEMORY_LIMIT, ptr %context->status
  ret ptr null
granted:
  br i1 %carved, label %refill, label %large
refill:
  %chunk = call ptr @add_block(ptr %context, i64 $CHUNK)
  %failed = icmp eq ptr %chunk, null
  br i1 %failed, label %out_of_memory, label %carve
out_of_memory:
  ret ptr null
carve:
  %chunk_end = getelementptr i8, ptr %chunk, i64 $CHUNK
  store ptr %chunk, ptr %context->cursor
  store ptr %chunk_end, ptr %context->chunk_end
  %piece = call ptr @carve(ptr %context, i64 %size)
  ret ptr %piece
large:
  store i64 %total, ptr %context->used
  %object = call ptr @allocate_large(ptr %context, i64 %bytes)
  ret ptr %object
}

define internal ptr @allocate_large(ptr %context, i64 %bytes) nounwind {
entry:
  %guarded = add i64 %bytes, $GUARD
  %object = call ptr @add_block(ptr %context, i64 %guarded)
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %done, label %fill
fill:
  %block = call ptr @block_of(ptr %object)
  store i64 %bytes, ptr %block->size
  call void @poison(ptr %context, ptr %object, i64 %guarded)
  store i32 0, ptr %object->size_class
  br label %done
done:
  ret ptr %object
}

define void @tw_free_large(ptr %context, ptr %object) nounwind {
  %block = call ptr @detach(ptr %context, ptr %object)
  %bytes = load i64, ptr %block->size
  call void @poison(ptr %context, ptr %object, i64 %bytes)
  call void @give_block(ptr %block)
  ret void
}

; Take a large object out of the run's heap. Its block is then the caller's to give back.
define internal ptr @detach(ptr %context, ptr %object) nounwind {
entry:
  %block = call ptr @block_of(ptr %object)
  %bytes = load i64, ptr %block->size
  %used = load i64, ptr %context->used
  %less = sub i64 %used, %bytes
  store i64 %less, ptr %context->used
  %next = load ptr, ptr %block->next
  %link = load ptr, ptr %block->link_to_self
  call void @link(ptr %link, ptr %next)
  %poison = load i64, ptr %context->poison
  %plain = icmp eq i64 %poison, $NO_POISON
  br i1 %plain, label %done, label %check_after
check_after:
  %after = getelementptr i8, ptr %object, i64 %bytes
  call void @check_guard(ptr %context, ptr %after)
  %tag = load i32, ptr %object->tag
  %has_elements = icmp eq i32 %tag, $OWNS_ELEMENTS
  br i1 %has_elements, label %check_before, label %done
check_before:
  %data = load ptr, ptr %object->data
  %before = getelementptr i8, ptr %data, i64 -$GUARD
  call void @check_guard(ptr %context, ptr %before)
  br label %done
done:
  ret ptr %block
}

; Free everything at once, whatever still refers to it.
define internal void @sweep(ptr %context) nounwind {
entry:
  %first = load ptr, ptr %context->blocks
  br label %loop
loop:
  %block = phi ptr [ %first, %entry ], [ %next, %give_back ]
  %finished = icmp eq ptr %block, null
  br i1 %finished, label %forget, label %give_back
give_back:
  %next = load ptr, ptr %block->next
  call void @give_block(ptr %block)
  br label %loop
forget:
  call void @llvm.memset.p0.i64(ptr %context->blocks, i8 0, i64 $HEAP_STATE, i1 false)
  ret void
}

; The contents of a block that now belongs to the run.
define internal ptr @add_block(ptr %context, i64 %bytes) nounwind {
  %impossible = icmp ugt i64 %bytes, $LARGEST_BLOCK
  br i1 %impossible, label %refuse, label %take
take:
  %with_header = add i64 %bytes, $ALIGNMENT
  %block = call ptr @take_block(i64 %with_header)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %refuse, label %insert
refuse:
  store i32 $OUT_OF_MEMORY, ptr %context->status
  ret ptr null
insert:
  store i64 1, ptr %block->holders
  %first = load ptr, ptr %context->blocks
  call void @link(ptr %block->next, ptr %first)
  call void @link(ptr %context->blocks, ptr %block)
  %contents = getelementptr i8, ptr %block, i64 $ALIGNMENT
  ret ptr %contents
}

define internal void @link(ptr %from, ptr %block) alwaysinline nounwind {
  store ptr %block, ptr %from
  %end = icmp eq ptr %block, null
  br i1 %end, label %done, label %link_back
link_back:
  store ptr %from, ptr %block->link_to_self
  br label %done
done:
  ret void
}

define internal ptr @block_of(ptr %object) alwaysinline nounwind {
  %block = getelementptr i8, ptr %object, i64 -$ALIGNMENT
  ret ptr %block
}

define internal void @poison(ptr %context, ptr %memory, i64 %bytes) alwaysinline nounwind {
  %poison = load i64, ptr %context->poison
  %plain = icmp eq i64 %poison, $NO_POISON
  br i1 %plain, label %done, label %fill
fill:
  %byte = trunc i64 %poison to i8
  call void @llvm.memset.p0.i64(ptr %memory, i8 %byte, i64 %bytes, i1 false)
  br label %done
done:
  ret void
}

define internal void @check_guard(ptr %context, ptr %guard) nounwind {
entry:
  %poison = load i8, ptr %context->poison
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %after, %intact ]
  %place = getelementptr i8, ptr %guard, i64 %i
  %byte = load i8, ptr %place
  %same = icmp eq i8 %byte, %poison
  br i1 %same, label %intact, label %overwritten
intact:
  %after = add i64 %i, 1
  %more = icmp ult i64 %after, $GUARD
  br i1 %more, label %loop, label %done
overwritten:
  %count = load i64, ptr %context->damaged
  %one_more = add i64 %count, 1
  store i64 %one_more, ptr %context->damaged
  br label %done
done:
  ret void
}
