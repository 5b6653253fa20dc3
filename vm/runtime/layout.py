"""The runtime's data structures, declared once for Python and for LLVM text.

A pointer takes eight bytes on every target, so that offsets are the same everywhere. No two fields
share a name, which lets LLVM text write `%tensor->data` for a field's address.
"""

import enum
from ctypes import Structure, c_int32, c_int64, c_uint8, c_uint64

WORD = 8
ALIGNMENT = 64
"""Of blocks, and of the elements of a tensor that the runtime allocates, unless they take less."""
GRANULE = 16
LARGEST_SMALL = 2048
"""Objects up to this size are carved from chunks. Larger ones get a block each."""
MAX_THREADS = 256

IMMORTAL = 0
"""The count of an object that is never freed nor written to, and so may be shared by threads."""
OWNS_ELEMENTS = -1
BORROWS_ELEMENTS = -2
GROWN = -3
"""The tag of a dense tensor in a `Room`. One with gaps along an axis has this less the axis."""
HOST_CLOSURE = 0
"""The tag of a closure that stands for a Python callable."""
NO_POISON = -1
OFF_HEAP = -1
"""The size class of an immortal object whose memory is the host's, and outlives any run."""

_Pointer = c_uint64


class Status(enum.IntEnum):
    """Why a run ended early. `Context.site` may say where."""

    OK = 0
    FAILED = 1
    HOST_RAISED = 2
    TIMED_OUT = 3
    TOO_DEEP = 4
    OVER_MEMORY_LIMIT = 5
    OUT_OF_MEMORY = 6
    SIZE_OVERFLOW = 7
    CANCELLED = 8


class Object(Structure):
    """Starts every value on the heap. Words follow, of which the first `children` are objects."""

    _fields_ = (
        ("count", c_int32),
        ("tag", c_int32),  # A constructor's, a closure's entry, or who has a tensor's elements.
        ("children", c_int32),
        ("size_class", c_int32),  # Its size in granules, or 0 if it has a block to itself.
        ("words", c_int64 * 0),
    )


class Tensor(Structure):
    _fields_ = (
        ("object", Object),
        ("base", _Pointer),  # The tensor whose elements an alias shares: its one child.
        ("data", _Pointer),
        ("shape", c_int64 * 0),
    )


class Room(Structure):
    """A tensor of bytes in which others grow along an axis. Its shape is the last three fields."""

    _fields_ = (
        ("_object", Object),
        ("newest_run", c_int64),  # The bytes in each run of the last tensor that was made here.
        ("_data", _Pointer),
        ("runs", c_int64),  # One for each position on the axes before.
        ("places", c_int64),  # How long a run may get.
        ("place_bytes", c_int64),
    )


class Memo(Structure):
    """What a `call_once` gave. Its children are the first three words; the oldest has two."""

    _fields_ = (
        ("_object", Object),
        ("memo_argument", _Pointer),
        ("memo_result", _Pointer),
        ("older_memo", _Pointer),
        ("memo_function", _Pointer),
        ("branches", _Pointer * 2),
    )


class Keeping(Structure):
    """Comes before each object that a C program holds."""

    _fields_ = (("keepers", c_int64), ("next_dead", _Pointer))


class Task(Structure):
    """A part of an export's result that is still to be copied off the heap."""

    _fields_ = (
        ("_object", Object),
        ("task_slot", _Pointer),
        ("task_layout", _Pointer),
        ("next_task", _Pointer),
    )


class Block(Structure):
    """Starts each piece of memory from the system. Its contents begin `ALIGNMENT` bytes in."""

    _fields_ = (
        ("next", _Pointer),
        ("link_to_self", _Pointer),  # Where the list of a run's blocks points at this one.
        ("capacity", c_int64),
        ("size", c_int64),
        ("holders", c_int64),  # Its run, and arrays over its contents.
    )


class Settings(Structure):
    """What every run of one executable starts from."""

    _fields_ = (
        ("entries", _Pointer),  # To a word for each tag of a closure: its entry.
        ("constants", _Pointer),  # To a word for each constant: its tensor.
        ("externals", _Pointer),  # To a word for each external: its C function, or null.
        ("threads", c_int64),
        ("memory_limit", c_int64),
        ("depth_limit", c_int64),
        ("timeout", c_int64),  # In nanoseconds, or 0 for none.
        ("stack_bytes", c_int64),
        ("stack_reserve", c_int64),  # For the deepest frame, and the kernels that it calls.
        ("argument_bytes", c_int64),
        ("poison", c_int64),  # A byte that fills fresh memory and guards it, or `NO_POISON`.
    )


class Context(Structure):
    """One run. Its heap is its own, so counts need no atomics and failures need no unwinding."""

    _fields_ = (
        ("attention", c_int32),  # Non-zero when the run should call `tw_poll`.
        ("status", c_int32),
        ("stack_limit", _Pointer),
        ("arguments", _Pointer),  # To words that pass through an entry, or fill in a message.
        ("result", c_uint64),
        ("site", c_int64),
        ("settings", Settings),
        ("stack", _Pointer),
        ("stack_size", c_int64),
        ("went_deep", c_int64),
        ("entry", _Pointer),
        ("closure", _Pointer),
        ("host_stack", _Pointer),
        ("owner", c_int64),  # The thread that started the run.
        ("on_poll", _Pointer),
        ("host", _Pointer),  # The Python callable that serves closures and externals.
        ("request", c_int64),
        ("thread_state", _Pointer),
        ("deadline", c_int64),
        ("cancelled", _Pointer),  # To a byte that another thread may set.
        ("running", c_int64),
        ("older", _Pointer),
        ("next_idle", _Pointer),
        ("damaged", c_int64),  # How many buffers had their guard bytes overwritten.
        ("blocks", _Pointer),
        ("used", c_int64),
        ("once_depth", c_int64),  # How many `call_once` instructions are in progress.
        ("root_memo", _Pointer),
        ("newest_memo", _Pointer),
        ("cursor", _Pointer),
        ("chunk_end", _Pointer),
        ("free_lists", _Pointer * (LARGEST_SMALL // GRANULE + 1)),
    )


class Mailbox(Structure):
    """What a thread waits on. The padding keeps neighbours off each other's cache lines."""

    _fields_ = (
        ("message", _Pointer),
        ("asleep", c_int64),
        ("seat", c_int64),
        ("mutex", c_int64 * 8),
        ("condition", c_int64 * 8),
        ("_padding", c_int64 * 13),
    )


class Job(Structure):
    """One parallel loop, cut into a slice for each thread."""

    _fields_ = (
        ("context", _Pointer),
        ("body", _Pointer),
        ("captures", _Pointer),
        ("slices", _Pointer),
        ("slice_count", c_int64),
        ("first_failure", c_uint64),  # The least `step << 20 | status` so far.
        ("helpers", c_int64),  # Workers that have been offered the job and may still touch it.
    )


class Slice(Structure):
    _fields_ = (("next_step", c_int64), ("end_step", c_int64), ("_padding", c_int64 * 14))


class NumpyArray(Structure):
    """The start of NumPy's `PyArrayObject`, which is part of its ABI."""

    _fields_ = (
        ("_python_header", c_uint8 * (object.__basicsize__ - WORD)),
        ("python_type", _Pointer),
        ("array_data", _Pointer),
        ("array_ndim", c_int32),
        ("array_shape", _Pointer),
        ("array_strides", _Pointer),
        ("array_base", _Pointer),
        ("array_dtype", _Pointer),
        ("array_flags", c_int32),
    )


class PythonTuple(Structure):
    _fields_ = (
        ("_python_header", c_uint8 * object.__basicsize__),
        ("tuple_size", c_int64),
        ("_cached_hash", c_uint8 * (tuple.__basicsize__ - object.__basicsize__ - WORD)),
        ("tuple_items", _Pointer * 0),
    )


TENSOR_FORM, TUPLE_FORM, LIST_FORM, DATA_FORM, CARRIED_FORM = range(5)
ANY_SIZE = -1
FIRST_SYMBOL = -2
"""In a form's sizes, symbols are numbered downwards from this."""


class Form(Structure):
    """A type or a constructor, as the shortcut reads it.

    That of a carried value has its type's form for `parts`, and a `length` of 1 if it is counted.
    """

    _fields_ = (
        ("kind", c_int64),
        ("python_class", _Pointer),
        ("length", c_int64),  # A rank, or a number of fields.
        ("parts", _Pointer),  # To that many sizes, or addresses of forms.
        ("dtype", _Pointer),
        ("item_size", c_int64),
        ("positions", _Pointer),  # To the word of each field.
        ("record_tag", c_int32),
        ("record_children", c_int32),
        ("constructors", _Pointer),  # A dict, by type name and then by name, of forms' addresses.
        ("data_reader", _Pointer),  # A callable that gives those two names, and the fields.
    )


class Intake(Structure):
    """The shortcut's state while it converts arguments."""

    _fields_ = (
        ("into", _Pointer),
        ("symbols", _Pointer),
        ("seen", _Pointer),
        ("copies", c_int64),
        ("parked", _Pointer),  # Where a step's heap came from, once it has.
    )


class Shortcut(Structure):
    """All that it takes to call one function."""

    _fields_ = (
        ("run_settings", _Pointer),
        ("code", _Pointer),
        ("symbol_count", c_int64),
        ("parameters", _Pointer),
        ("result_form", _Pointer),  # Null if the result is more than tensors and tuples.
        ("is_step", c_int64),  # Of a stream, whose arguments and results are copied.
        ("result_is_counted", c_int64),
    )
