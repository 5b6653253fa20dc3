; Making values and taking them apart, in the usual cases. Code that repeats has a copy to inline.
; A function that returns null has set the context's status.

; A tuple, constructor value or closure of `%bytes` bytes, header included.
define ptr @tw_new(ptr %context, i64 %bytes, i32 %tag, i32 %children) nounwind {
entry:
  %small = call ptr @allocate_small(ptr %context, i64 %bytes, i64 $GRANULE)
  %none = icmp eq ptr %small, null
  br i1 %none, label %ask, label %fill
ask:
  %fresh = call ptr @tw_allocate_fresh(ptr %context, i64 %bytes, i64 $GRANULE)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %refuse, label %fill
refuse:
  ret ptr null
fill:
  %object = phi ptr [ %small, %entry ], [ %fresh, %ask ]
  store i32 1, ptr %object->count
  store i32 %tag, ptr %object->tag
  store i32 %children, ptr %object->children
  ret ptr %object
}

; A tensor whose elements are uninitialised. A short one is not worth padding to a cache line.
define ptr @tw_new_tensor(ptr %context, i64 %rank, ptr %shape, i64 %item_size) nounwind {
entry:
  %bytes = call i64 @bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %impossible = icmp slt i64 %bytes, 0
  br i1 %impossible, label %refuse, label %measure
refuse:
  ret ptr null
measure:
  %bare_header = call i64 @tensor_header_bytes(i64 %rank)
  %is_short = icmp ult i64 %bytes, $ALIGNMENT
  %alignment = select i1 %is_short, i64 $GRANULE, i64 $ALIGNMENT
  %header = call i64 @round_up(i64 %bare_header, i64 %alignment)
  %total = add i64 %header, %bytes
  %small = call ptr @allocate_small(ptr %context, i64 %total, i64 %alignment)
  %none = icmp eq ptr %small, null
  br i1 %none, label %ask, label %fill
ask: ; With poison on, nothing is small.
  %poison = load i64, ptr %context->poison
  %is_guarded = icmp ne i64 %poison, $NO_POISON
  %guard = select i1 %is_guarded, i64 $GUARD, i64 0
  %guarded_header = add i64 %header, %guard
  %guarded_total = add i64 %total, %guard
  %fresh = call ptr @tw_allocate_fresh(ptr %context, i64 %guarded_total, i64 %alignment)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %refuse, label %fill
fill:
  %tensor = phi ptr [ %small, %measure ], [ %fresh, %ask ]
  %start = phi i64 [ %header, %measure ], [ %guarded_header, %ask ]
  store i32 1, ptr %tensor->count
  store i32 $OWNS_ELEMENTS, ptr %tensor->tag
  store i32 0, ptr %tensor->children
  %data = getelementptr i8, ptr %tensor, i64 %start
  store ptr %data, ptr %tensor->data
  call void @set_shape(ptr %tensor, i64 %rank, ptr %shape)
  ret ptr %tensor
}

; Trade a reference to `%source` for a tensor of another shape over the same elements.
define ptr @tw_alias(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source) nounwind {
entry:
  %bytes = call i64 @bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  %impossible = icmp slt i64 %bytes, 0
  br i1 %impossible, label %refuse, label %look
refuse:
  ret ptr null
look:
  %count = load i32, ptr %source->count
  %is_alone = icmp eq i32 %count, 1
  %has_gaps = call i1 @has_gaps(ptr %source)
  %fits_any_header = icmp ule i64 %rank, 2
  %is_plain = select i1 %has_gaps, i1 false, i1 %fits_any_header
  %reusable = and i1 %is_alone, %is_plain
  br i1 %reusable, label %restate, label %make
restate:
  call void @set_shape(ptr %source, i64 %rank, ptr %shape)
  ret ptr %source
make:
  %alias = call ptr @tw_new_alias(ptr %context, i64 %rank, ptr %shape, i64 %item_size, ptr %source)
  ret ptr %alias
}

; `%donor` once more if no one else can see its elements change, and otherwise a fresh one like it.
define ptr @tw_recycle(ptr %context, i64 %rank, i64 %item_size, ptr %donor) nounwind {
  %is_sole_owner = call i1 @is_sole_owner(ptr %donor)
  br i1 %is_sole_owner, label %share, label %look
look:
  %root = call ptr @root_of(ptr %donor)
  %count = load i32, ptr %donor->count
  %root_count = load i32, ptr %root->count
  %root_tag = load i32, ptr %root->tag
  %donor_alone = icmp eq i32 %count, 1
  %root_alone = icmp eq i32 %root_count, 1
  %ours = icmp eq i32 %root_tag, $OWNS_ELEMENTS
  %alone = and i1 %donor_alone, %root_alone
  %reusable = and i1 %alone, %ours
  br i1 %reusable, label %share, label %fresh
share:
  store i32 2, ptr %donor->count
  ret ptr %donor
fresh:
  %tensor = call ptr @tw_new_tensor(ptr %context, i64 %rank, ptr %donor->shape, i64 %item_size) noinline cold
  ret ptr %tensor
}

; As `release`, with no call to free a tensor that holds nothing else.
define void @tw_release_tensor(ptr %context, ptr %tensor) nounwind {
  %is_sole_owner = call i1 @is_sole_owner(ptr %tensor)
  br i1 %is_sole_owner, label %give_back, label %count
give_back:
  call void @deallocate(ptr %context, ptr %tensor)
  ret void
count:
  call void @release(ptr %context, ptr %tensor)
  ret void
}

; Trade a reference to `%object` for one to each of its children.
define void @tw_take_apart(ptr %context, ptr %object) nounwind {
  %count = load i32, ptr %object->count
  %is_alone = icmp eq i32 %count, 1
  br i1 %is_alone, label %give_back, label %share
give_back:
  call void @deallocate(ptr %context, ptr %object)
  ret void
share:
  call void @tw_share_children(ptr %context, ptr %object) cold
  ret void
}

; Memory with its size class filled in, or null if that takes a new block. A freed small object is
; the next one of its size.
define internal ptr @allocate_small(ptr %context, i64 %bytes, i64 %alignment) alwaysinline nounwind {
  %small = icmp ule i64 %bytes, $LARGEST_SMALL
  br i1 %small, label %look, label %refuse
refuse:
  ret ptr null
look:
  %size = call i64 @round_up(i64 %bytes, i64 %alignment)
  %class = udiv i64 %size, $GRANULE
  %list = getelementptr i64, ptr %context->free_lists, i64 %class
  %freed = load ptr, ptr %list
  %none = icmp eq ptr %freed, null
  br i1 %none, label %carve, label %reuse
reuse:
  %next = load ptr, ptr %freed
  store ptr %next, ptr %list
  ret ptr %freed
carve:
  %piece = call ptr @carve(ptr %context, i64 %size)
  ret ptr %piece
}

; The next piece of the run's last chunk, or null if that or the limit on memory leaves no room.
define internal ptr @carve(ptr %context, i64 %size) alwaysinline nounwind {
  ; A tensor may take over any free object whose size is a multiple of the alignment.
  %odd = urem i64 %size, $ALIGNMENT
  %fits_tensor = icmp eq i64 %odd, 0
  %cursor = load ptr, ptr %context->cursor
  %address = ptrtoint ptr %cursor to i64
  %aligned = call i64 @round_up(i64 %address, i64 $ALIGNMENT)
  %to_aligned = sub i64 %aligned, %address
  %gap = select i1 %fits_tensor, i64 %to_aligned, i64 0
  %object = getelementptr i8, ptr %cursor, i64 %gap
  %rest = getelementptr i8, ptr %object, i64 %size
  %end = load ptr, ptr %context->chunk_end
  %fits = icmp ule ptr %rest, %end
  %used = load i64, ptr %context->used
  %total = add i64 %used, %size
  %limit = load i64, ptr %context->memory_limit
  %allowed = icmp ule i64 %total, %limit
  %has_room = and i1 %fits, %allowed
  br i1 %has_room, label %cut, label %refuse
refuse:
  ret ptr null
cut:
  store ptr %rest, ptr %context->cursor
  store i64 %total, ptr %context->used
  %granules = udiv i64 %size, $GRANULE
  %class = trunc i64 %granules to i32
  store i32 %class, ptr %object->size_class
  ret ptr %object
}

define internal void @deallocate(ptr %context, ptr %object) alwaysinline nounwind {
  %class = load i32, ptr %object->size_class
  %large = icmp eq i32 %class, 0
  br i1 %large, label %give_back, label %keep
keep:
  %list = getelementptr i64, ptr %context->free_lists, i32 %class
  %next = load ptr, ptr %list
  store ptr %next, ptr %object
  store ptr %object, ptr %list
  ret void
give_back:
  call void @tw_free_large(ptr %context, ptr %object)
  ret void
}

; As `tw_bytes_of`, for a rank of at least 1. A static shape of one or two axes costs nothing.
define internal i64 @bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size) alwaysinline nounwind {
  %first = load i64, ptr %shape
  %last_axis = sub i64 %rank, 1
  %place = getelementptr i64, ptr %shape, i64 %last_axis
  %last = load i64, ptr %place
  %is_vector = icmp eq i64 %rank, 1
  %second = select i1 %is_vector, i64 1, i64 %last
  %either = or i64 %first, %second
  %are_modest = icmp ult i64 %either, $MODEST_SIZE
  %are_all = icmp ule i64 %rank, 2
  %is_easy = and i1 %are_modest, %are_all
  br i1 %is_easy, label %multiply, label %ask
multiply:
  %elements = mul i64 %first, %second
  %product = mul i64 %elements, %item_size
  ret i64 %product
ask:
  %bytes = call i64 @tw_bytes_of(ptr %context, i64 %rank, ptr %shape, i64 %item_size)
  ret i64 %bytes
}

define internal void @set_shape(ptr %tensor, i64 %rank, ptr %shape) alwaysinline nounwind {
  %bytes = mul i64 %rank, $WORD
  call void @llvm.memcpy.p0.p0.i64(ptr %tensor->shape, ptr %shape, i64 %bytes, i1 false)
  ret void
}

define internal i1 @is_sole_owner(ptr %tensor) alwaysinline nounwind {
  %count = load i32, ptr %tensor->count
  %tag = load i32, ptr %tensor->tag
  %alone = icmp eq i32 %count, 1
  %owns = icmp eq i32 %tag, $OWNS_ELEMENTS
  %both = and i1 %alone, %owns
  ret i1 %both
}

define internal ptr @root_of(ptr %tensor) alwaysinline nounwind {
  %children = load i32, ptr %tensor->children
  %is_alias = icmp ne i32 %children, 0
  %base = load ptr, ptr %tensor->base
  %root = select i1 %is_alias, ptr %base, ptr %tensor
  ret ptr %root
}

define internal i1 @has_gaps(ptr %tensor) alwaysinline nounwind {
  %tag = load i32, ptr %tensor->tag
  %has_gaps = icmp slt i32 %tag, $GROWN
  ret i1 %has_gaps
}

; It is whole granules, and so has room for two axes at least.
define internal i64 @tensor_header_bytes(i64 %rank) alwaysinline nounwind {
  %shape = mul i64 %rank, $WORD
  %exact = add i64 %shape, $Tensor
  %bytes = call i64 @round_up(i64 %exact, i64 $GRANULE)
  ret i64 %bytes
}

define internal i64 @round_up(i64 %size, i64 %power_of_two) alwaysinline nounwind {
  %slack = sub i64 %power_of_two, 1
  %mask = sub i64 0, %power_of_two
  %over = add i64 %size, %slack
  %rounded = and i64 %over, %mask
  ret i64 %rounded
}
