; Tensors that grow. Each is an alias of a `Room`, which has space for more of every run.
; Its tag is `GROWN` if it is dense, and `GROWN - axis` if it has a gap after each run along `axis`.
; An append writes only outside the tensor that it adds to, so whoever holds that sees no change.

; `%front` and `%back` end to end along `%axis`, which gives `%shape`.
define ptr @tw_append(ptr %context, i64 %rank, ptr %shape, i64 %item_size, i64 %axis, ptr %front, ptr %back) nounwind {
entry:
  %bytes = call i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %has_elements = icmp sgt i64 %bytes, 0
  br i1 %has_elements, label %measure, label %empty_or_impossible
empty_or_impossible:
  %empty = call ptr @tw_new_tensor(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  ret ptr %empty
measure:
  %runs = call i64 @tw_bytes_of(ptr %context, i64 %axis, ptr %shape, i64 1)
  %length = call i64 @size_along(ptr %shape, i64 %axis)
  %front_length = call i64 @size_along(ptr %front->shape, i64 %axis)
  %run = udiv i64 %bytes, %runs
  %step = udiv i64 %run, %length
  %front_run = mul i64 %front_length, %step
  %back_run = sub i64 %run, %front_run
  %one_run = icmp eq i64 %runs, 1
  %gap_axis = select i1 %one_run, i64 0, i64 %axis
  %narrow_axis = trunc i64 %gap_axis to i32
  %roomy_tag = sub i32 $GROWN, %narrow_axis
  ; The larger part stays where it is. With several runs, kernels expect the gaps after them.
  %back_is_larger = icmp ugt i64 %back_run, %front_run
  %prepends = and i1 %one_run, %back_is_larger
  %old = select i1 %prepends, ptr %back, ptr %front
  %old_run = select i1 %prepends, i64 %back_run, i64 %front_run
  %old_tag = load i32, ptr %old->tag
  %may_have_room = icmp eq i32 %old_tag, %roomy_tag
  br i1 %may_have_room, label %look, label %move
look:
  %old_room = load ptr, ptr %old->base
  %old_data = load ptr, ptr %old->data
  %added_in_front = select i1 %prepends, i64 %front_run, i64 0
  %backwards = sub i64 0, %added_in_front
  %in_place = getelementptr i8, ptr %old_data, i64 %backwards
  %fits = call i1 @has_room(ptr %old_room, i64 %old_run, ptr %in_place, i64 %run)
  br i1 %fits, label %stay, label %move
stay:
  call void @retain(ptr %old_room)
  br label %copy
move:
  ; Most results are never added to, so there is room to spare only from the second time on.
  %has_grown = icmp sle i32 %old_tag, $GROWN
  ; A small tensor gets more, as it would otherwise move every few appends.
  %is_small = icmp ule i64 %bytes, $SMALL_GROWER
  %half = lshr i64 %length, 1
  %thrice = mul i64 %length, 3
  %wanted = select i1 %is_small, i64 %thrice, i64 %half
  %place_bytes = mul i64 %runs, %step
  %wanted_bytes = mul i64 %wanted, %place_bytes
  %affordable = call i1 @affords_room(ptr %context, i64 %bytes, i64 %wanted_bytes)
  %spares = and i1 %has_grown, %affordable
  %spare = select i1 %spares, i64 %wanted, i64 0
  %places = add i64 %length, %spare
  %new_room = call ptr @new_room(ptr %context, i64 %runs, i64 %places, i64 %step)
  %no_room = icmp eq ptr %new_room, null
  br i1 %no_room, label %refuse, label %moved
moved:
  ; After a prepend, both ends get room, so that adding to each in turn is cheap too.
  %half_of_spare = lshr i64 %spare, 1
  %places_in_front = select i1 %prepends, i64 %half_of_spare, i64 0
  %margin = mul i64 %places_in_front, %step
  %new_data = load ptr, ptr %new_room->data
  %afresh = getelementptr i8, ptr %new_data, i64 %margin
  br label %copy
copy:
  %room = phi ptr [ %old_room, %stay ], [ %new_room, %moved ]
  %start = phi ptr [ %in_place, %stay ], [ %afresh, %moved ]
  %middle = getelementptr i8, ptr %start, i64 %front_run
  store i64 %run, ptr %room->newest_run
  %has_front = call i1 @put_part(ptr %context, i64 %rank, i64 %item_size, i32 %roomy_tag, ptr %room, ptr %start, ptr %front, i64 %front_run)
  %has_back = call i1 @put_part(ptr %context, i64 %rank, i64 %item_size, i32 %roomy_tag, ptr %room, ptr %middle, ptr %back, i64 %back_run)
  %has_both = and i1 %has_front, %has_back
  br i1 %has_both, label %name, label %refuse
name:
  %result = call ptr @tw_borrow(ptr %context, i64 %rank, ptr %shape, ptr %start)
  %failed = icmp eq ptr %result, null
  br i1 %failed, label %refuse, label %fill
fill:
  %pitch = call i64 @pitch_of(ptr %room)
  %is_full = icmp eq i64 %pitch, %run
  %tag = select i1 %is_full, i32 $GROWN, i32 %roomy_tag
  store i32 %tag, ptr %result->tag
  store ptr %room, ptr %result->base
  store i32 1, ptr %result->children
  ret ptr %result
refuse:
  ret ptr null
}

; The size that `%tensor` would have along `%axis` if its gaps were elements.
define i64 @tw_extent(ptr %tensor, i64 %axis) nounwind {
  %size = call i64 @size_along(ptr %tensor->shape, i64 %axis)
  %tag = load i32, ptr %tensor->tag
  %narrow_axis = trunc i64 %axis to i32
  %gaps_tag = sub i32 $GROWN, %narrow_axis
  %has_gaps_here = icmp eq i32 %tag, %gaps_tag
  br i1 %has_gaps_here, label %with_gaps, label %without
with_gaps:
  %room = load ptr, ptr %tensor->base
  %places = load i64, ptr %room->places
  ret i64 %places
without:
  ret i64 %size
}

; Trade a reference to `%tensor` for one to a tensor with the same elements and no gaps.
define ptr @tw_compact(ptr %context, i64 %rank, i64 %item_size, ptr %tensor) nounwind {
  %has_gaps = call i1 @has_gaps(ptr %tensor)
  br i1 %has_gaps, label %copy, label %keep
copy:
  %dense = call ptr @dense_copy(ptr %context, i64 %rank, ptr %tensor->shape, i64 %item_size, ptr %tensor)
  ret ptr %dense
keep:
  ret ptr %tensor
}

; `tw_alias` of a tensor with gaps, which has this rank. Only its own shape can describe it.
define internal ptr @reshape_with_gaps(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source) nounwind {
entry:
  br label %compare
compare:
  %axis = phi i64 [ 0, %entry ], [ %after, %same ]
  %wanted = call i64 @size_along(ptr %shape, i64 %axis)
  %found = call i64 @size_along(ptr %source->shape, i64 %axis)
  %differs = icmp ne i64 %wanted, %found
  br i1 %differs, label %copy, label %same
same:
  %after = add i64 %axis, 1
  %more = icmp ult i64 %after, %rank
  br i1 %more, label %compare, label %keep
copy:
  %dense = call ptr @dense_copy(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source)
  ret ptr %dense
keep:
  ret ptr %source
}

; Write all `%bytes` of a tensor's elements at `%to`, without its gaps.
define internal void @copy_elements(ptr %to, ptr %tensor, i64 %bytes) nounwind {
  %from = load ptr, ptr %tensor->data
  %has_gaps = call i1 @has_gaps(ptr %tensor)
  br i1 %has_gaps, label %by_runs, label %at_once
by_runs:
  %room = load ptr, ptr %tensor->base
  %runs = load i64, ptr %room->runs
  %pitch = call i64 @pitch_of(ptr %room)
  %run = udiv i64 %bytes, %runs
  call void @copy_runs(ptr %to, i64 %run, ptr %from, i64 %pitch, i64 %runs, i64 %run)
  ret void
at_once:
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  ret void
}

; Trade a reference to `%source` for a new tensor with its elements.
define internal ptr @dense_copy(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source) nounwind {
  %dense = call ptr @tw_new_tensor(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %failed = icmp eq ptr %dense, null
  br i1 %failed, label %done, label %copy
copy:
  %bytes = call i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %data = load ptr, ptr %dense->data
  call void @copy_elements(ptr %data, ptr %source, i64 %bytes)
  call void @release(ptr %context, ptr %source)
  br label %done
done:
  ret ptr %dense
}

; Whether a tensor in `%room`, with runs of `%old_run` bytes, may grow to runs of `%run` at `%start`.
define internal i1 @has_room(ptr %room, i64 %old_run, ptr %start, i64 %run) alwaysinline nounwind {
  ; What lies beside it is free unless a longer tensor has been made there, and is still held.
  %newest_run = load i64, ptr %room->newest_run
  %count = load i32, ptr %room->count
  %is_newest = icmp eq i64 %newest_run, %old_run
  %is_alone = icmp eq i32 %count, 1
  %is_free = or i1 %is_newest, %is_alone
  %pitch = call i64 @pitch_of(ptr %room)
  %first = load ptr, ptr %room->data
  %limit = getelementptr i8, ptr %first, i64 %pitch
  %end = getelementptr i8, ptr %start, i64 %run
  %starts_inside = icmp uge ptr %start, %first
  %ends_inside = icmp ule ptr %end, %limit
  %is_inside = and i1 %starts_inside, %ends_inside
  %fits = and i1 %is_free, %is_inside
  ret i1 %fits
}

define internal i1 @affords_room(ptr %context, i64 %bytes, i64 %spare_bytes) alwaysinline nounwind {
  %used = load i64, ptr %context->used
  %limit = load i64, ptr %context->memory_limit
  %left = sub i64 %limit, %used
  %beyond = sub i64 %left, %bytes
  ; Asking for twice as much leaves some for the headers.
  %half_of_it = ashr i64 %beyond, 1
  %affords = icmp sle i64 %spare_bytes, %half_of_it
  ret i1 %affords
}

define internal ptr @new_room(ptr %context, i64 %runs, i64 %places, i64 %step) nounwind {
  %sizes = alloca [$Room x i8], align 8
  store i64 %runs, ptr %sizes->runs
  store i64 %places, ptr %sizes->places
  store i64 %step, ptr %sizes->place_bytes
  %room = call ptr @tw_new_tensor(ptr %context, i64 3, ptr %sizes->shape, i64 1)
  ret ptr %room
}

; Bring the runs of `%part` to `%to` in `%room`, unless they are there. False if there is no memory.
define internal i1 @put_part(ptr %context, i64 %rank, i64 %item_size, i32 %roomy_tag, ptr %room, ptr %to, ptr %part, i64 %run) nounwind {
entry:
  %runs = load i64, ptr %room->runs
  %pitch = call i64 @pitch_of(ptr %room)
  %data = load ptr, ptr %part->data
  %is_there = icmp eq ptr %data, %to
  br i1 %is_there, label %done, label %look
look:
  %tag = load i32, ptr %part->tag
  %has_gaps = call i1 @has_gaps(ptr %part)
  %is_alike = icmp eq i32 %tag, %roomy_tag
  %has_same_runs = and i1 %has_gaps, %is_alike
  br i1 %has_same_runs, label %from_room, label %from_dense
from_room:
  %own_room = load ptr, ptr %part->base
  %own_pitch = call i64 @pitch_of(ptr %own_room)
  call void @copy_runs(ptr %to, i64 %pitch, ptr %data, i64 %own_pitch, i64 %runs, i64 %run)
  br label %done
from_dense:
  call void @retain(ptr %part)
  %dense = call ptr @tw_compact(ptr %context, i64 %rank, i64 %item_size, ptr %part)
  %failed = icmp eq ptr %dense, null
  br i1 %failed, label %refuse, label %copy
copy:
  %from = load ptr, ptr %dense->data
  call void @copy_runs(ptr %to, i64 %pitch, ptr %from, i64 %run, i64 %runs, i64 %run)
  call void @release(ptr %context, ptr %dense)
  br label %done
done:
  ret i1 true
refuse:
  ret i1 false
}

; There is at least one.
define internal void @copy_runs(ptr %to, i64 %to_pitch, ptr %from, i64 %from_pitch, i64 %runs, i64 %run) nounwind {
entry:
  br label %loop
loop:
  %left = phi i64 [ %runs, %entry ], [ %fewer, %loop ]
  %target = phi ptr [ %to, %entry ], [ %next_target, %loop ]
  %source = phi ptr [ %from, %entry ], [ %next_source, %loop ]
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 %run, i1 false)
  %next_target = getelementptr i8, ptr %target, i64 %to_pitch
  %next_source = getelementptr i8, ptr %source, i64 %from_pitch
  %fewer = sub i64 %left, 1
  %more = icmp ne i64 %fewer, 0
  br i1 %more, label %loop, label %done
done:
  ret void
}

; The bytes from the start of one run to that of the next.
define internal i64 @pitch_of(ptr %room) alwaysinline nounwind {
  %places = load i64, ptr %room->places
  %step = load i64, ptr %room->place_bytes
  %pitch = mul i64 %places, %step
  ret i64 %pitch
}

define internal i64 @size_along(ptr %shape, i64 %axis) alwaysinline nounwind {
  %place = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %place
  ret i64 %size
}
