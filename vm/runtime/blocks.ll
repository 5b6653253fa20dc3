; Memory from the system, kept between runs: faulting in fresh pages costs more than most kernels.
; Capacities go up in quarters of a power of two, and each has a list of spare blocks.

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)

@spare_blocks = internal global [256 x ptr] zeroinitializer
@spare_bytes = internal global i64 0
@spare_lock = internal global i32 0
@tw_most_spare = global i64 $MOST_SPARE

; A block of at least `%bytes` bytes, or null.
define internal ptr @take_block(i64 %bytes) nounwind {
entry:
  %quarter_log = call i64 @quarter_log(i64 %bytes)
  %quarter = shl i64 1, %quarter_log
  %capacity = call i64 @round_up(i64 %bytes, i64 %quarter)
  %list = call ptr @spare_list(i64 %capacity)
  call void @lock(ptr @spare_lock)
  %spare = load ptr, ptr %list
  %none = icmp eq ptr %spare, null
  br i1 %none, label %ask, label %reuse
reuse:
  %next = load ptr, ptr %spare->next
  store ptr %next, ptr %list
  %kept = load i64, ptr @spare_bytes
  %less = sub i64 %kept, %capacity
  store i64 %less, ptr @spare_bytes
  call void @unlock(ptr @spare_lock)
  ret ptr %spare
ask:
  call void @unlock(ptr @spare_lock)
  %block = call ptr @system_block(i64 %capacity)
  %refused = icmp eq ptr %block, null
  br i1 %refused, label %ask_again, label %granted
granted:
  ret ptr %block
ask_again:
  call void @tw_trim()
  %last_chance = call ptr @system_block(i64 %capacity)
  ret ptr %last_chance
}

; Give up one hold on a block.
define internal void @give_block(ptr %block) nounwind {
entry:
  call void @lock(ptr @spare_lock)
  %holders = load i64, ptr %block->holders
  %others = sub i64 %holders, 1
  store i64 %others, ptr %block->holders
  %last = icmp eq i64 %others, 0
  br i1 %last, label %keep, label %still_held
still_held:
  call void @unlock(ptr @spare_lock)
  ret void
keep:
  %capacity = load i64, ptr %block->capacity
  %list = call ptr @spare_list(i64 %capacity)
  %next = load ptr, ptr %list
  store ptr %next, ptr %block->next
  store ptr %block, ptr %list
  %kept = load i64, ptr @spare_bytes
  %more = add i64 %kept, %capacity
  store i64 %more, ptr @spare_bytes
  call void @unlock(ptr @spare_lock)
  %most = load i64, ptr @tw_most_spare
  %too_much = icmp ugt i64 %more, %most
  br i1 %too_much, label %trim, label %done
trim:
  call void @tw_trim()
  br label %done
done:
  ret void
}

; Hand every spare block back to the system.
define void @tw_trim() nounwind {
entry:
  %lists = alloca [256 x ptr]
  call void @lock(ptr @spare_lock)
  call void @llvm.memcpy.p0.p0.i64(ptr %lists, ptr @spare_blocks, i64 2048, i1 false)
  call void @forget_spare_blocks()
  br label %next_list
next_list:
  %i = phi i64 [ 0, %entry ], [ %after, %list_done ]
  %list = getelementptr ptr, ptr %lists, i64 %i
  %first = load ptr, ptr %list
  br label %next_block
next_block:
  %block = phi ptr [ %first, %next_list ], [ %next, %free ]
  %end = icmp eq ptr %block, null
  br i1 %end, label %list_done, label %free
free:
  %next = load ptr, ptr %block->next
  call void @free(ptr %block)
  br label %next_block
list_done:
  %after = add i64 %i, 1
  %more = icmp ult i64 %after, 256
  br i1 %more, label %next_list, label %done
done:
  ret void
}

; In the child of a fork, the lists are sound unless a vanished thread was changing them.
define internal void @recover_spare_blocks() nounwind {
  %state = load i32, ptr @spare_lock
  %held = icmp ne i32 %state, 0
  br i1 %held, label %forget, label %done
forget:
  call void @forget_spare_blocks()
  br label %done
done:
  ret void
}

; Empty the lists, and open the lock.
define internal void @forget_spare_blocks() nounwind {
  call void @llvm.memset.p0.i64(ptr @spare_blocks, i8 0, i64 2048, i1 false)
  store i64 0, ptr @spare_bytes
  call void @unlock(ptr @spare_lock)
  ret void
}

define internal ptr @system_block(i64 %capacity) nounwind {
entry:
  %out = alloca ptr
  %huge = icmp uge i64 %capacity, $HUGE_PAGE
  %alignment = select i1 %huge, i64 $HUGE_PAGE, i64 $ALIGNMENT
  %error = call i32 @posix_memalign(ptr %out, i64 %alignment, i64 %capacity)
  %refused = icmp ne i32 %error, 0
  br i1 %refused, label %refuse, label %granted
refuse:
  ret ptr null
granted:
  %block = load ptr, ptr %out
  br i1 %huge, label %advise, label %done
advise:
  call void @prefer_huge_pages(ptr %block, i64 %capacity)
  br label %done
done:
  store i64 %capacity, ptr %block->capacity
  ret ptr %block
}

define internal ptr @spare_list(i64 %capacity) alwaysinline nounwind {
  %quarter_log = call i64 @quarter_log(i64 %capacity)
  %quarters = lshr i64 %capacity, %quarter_log
  %octave = mul i64 %quarter_log, 4
  %index = add i64 %octave, %quarters
  %list = getelementptr ptr, ptr @spare_blocks, i64 %index
  ret ptr %list
}

; The logarithm of a quarter of the greatest power of two in `%bytes`.
define internal i64 @quarter_log(i64 %bytes) alwaysinline nounwind {
  %zeros = call i64 @llvm.ctlz.i64(i64 %bytes, i1 true)
  %log = sub i64 61, %zeros
  ret i64 %log
}

; Held for a few instructions at a time.
define internal void @lock(ptr %lock) nounwind {
entry:
  br label %try
try:
  %was = atomicrmw xchg ptr %lock, i32 1 acquire
  %ours = icmp eq i32 %was, 0
  br i1 %ours, label %done, label %wait
wait:
  call void @yield()
  br label %try
done:
  ret void
}

define internal void @unlock(ptr %lock) alwaysinline nounwind {
  store atomic i32 0, ptr %lock release, align 4
  ret void
}
