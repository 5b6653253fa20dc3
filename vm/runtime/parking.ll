; A heap that waits between the steps of a stream, in a context that never runs. A capsule owns it.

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
