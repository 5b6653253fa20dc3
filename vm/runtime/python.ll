; Runs inside a Python process: the interpreter lock, signals, deadlines, cancellation and calls
; back to Python. An exception is left pending in the thread's state, and so reaches the caller just
; as it was.

declare ptr @calloc(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_NoMemory()
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyByteArray_AsString(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)

@tw_main_thread = global i64 0
; The context variable `FLAG` of `base/cancellation.py`.
@tw_cancellation = global ptr null
; Guards the idle contexts, and additions to the list of them all, where no interpreter lock does.
@contexts_lock = internal global i32 0
@idle_contexts = internal global ptr null
@one_integer = private constant [2 x i8] c"L\00"

; Give `body(address of a context)`. Were Python to open and close it, Ctrl-C could come between.
define ptr @tw_with_context(ptr %settings, ptr %body) nounwind {
  %context = call ptr @open(ptr %settings)
  %failed = icmp eq ptr %context, null
  br i1 %failed, label %refuse, label %use
refuse:
  ret ptr null
use:
  %address = ptrtoint ptr %context to i64
  %result = call ptr @call_python(ptr %body, i64 %address)
  call void @close(ptr %context)
  ret ptr %result
}

; `tw_run`, while other Python threads carry on.
define i32 @tw_run_unlocked(ptr %context, ptr %entry, ptr %closure) nounwind {
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %context->thread_state
  %status = call i32 @tw_run(ptr %context, ptr %entry, ptr %closure)
  call void @PyEval_RestoreThread(ptr %state)
  ret i32 %status
}

; The entry of every closure that stands for a Python callable.
define tailcc { i64, i1 } @tw_host_closure(ptr %context, i64 %depth, ptr %closure) nounwind {
  %request = ptrtoint ptr %closure to i64
  %failed = call i1 @ask_host(ptr %context, i64 %request)
  %result = load i64, ptr %context->result
  %partial = insertvalue { i64, i1 } poison, i64 %result, 0
  %outcome = insertvalue { i64, i1 } %partial, i1 %failed, 1
  ret { i64, i1 } %outcome
}

; Have Python call an external, whose operands are described in the arguments.
define i32 @tw_host_external(ptr %context, i64 %number) nounwind {
  %request = xor i64 %number, -1
  %failed = call i1 @ask_host(ptr %context, i64 %request)
  %status = zext i1 %failed to i32
  ret i32 %status
}

; An entry that does nothing but poll, for the step tier.
define tailcc { i64, i1 } @tw_only_poll(ptr %context, i64 %depth, ptr %closure) nounwind {
  %answer = call i32 @tw_poll(ptr %context)
  ret { i64, i1 } zeroinitializer
}

define void @tw_retain(ptr %object) nounwind {
  call void @retain(ptr %object)
  ret void
}

define void @tw_release(ptr %context, ptr %object) nounwind {
  call void @release(ptr %context, ptr %object)
  ret void
}

; A context ready to run, or null with `MemoryError` pending.
define internal ptr @open(ptr %settings) nounwind {
entry:
  call void @lock_contexts()
  %idle = load ptr, ptr @idle_contexts
  %none = icmp eq ptr %idle, null
  br i1 %none, label %make, label %reuse
reuse:
  %next_idle = load ptr, ptr %idle->next_idle
  store ptr %next_idle, ptr @idle_contexts
  call void @unlock(ptr @contexts_lock)
  br label %begin
make:
  call void @unlock(ptr @contexts_lock)
  %new = call ptr @calloc(i64 1, i64 $Context)
  %no_memory = icmp eq ptr %new, null
  br i1 %no_memory, label %refuse, label %enlist
enlist:
  store ptr @check_signals_and_deadline, ptr %new->on_poll
  call void @lock_contexts()
  %older = load ptr, ptr @newest_context
  store ptr %older, ptr %new->older
  store atomic ptr %new, ptr @newest_context release, align 8
  call void @unlock(ptr @contexts_lock)
  br label %begin
begin:
  %context = phi ptr [ %idle, %reuse ], [ %new, %enlist ]
  %status = call i32 @tw_begin(ptr %context, ptr %settings)
  %ready = icmp eq i32 %status, $OK
  br i1 %ready, label %watch, label %put_back
put_back:
  call void @close(ptr %context)
  br label %refuse
refuse:
  %null = call ptr @PyErr_NoMemory()
  ret ptr null
watch:
  %cancelled = call ptr @cancellation_flag()
  store ptr %cancelled, ptr %context->cancelled
  store atomic i64 1, ptr %context->running monotonic, align 8
  call void @rouse_ticker()
  %timeout = load i64, ptr %context->timeout
  %timed = icmp ne i64 %timeout, 0
  br i1 %timed, label %set_deadline, label %done
set_deadline:
  %now = call i64 @now()
  %deadline = add i64 %now, %timeout
  store i64 %deadline, ptr %context->deadline
  br label %done
done:
  ret ptr %context
}

; The variable keeps the flag alive, as nothing sets it again until the call is over.
define internal ptr @cancellation_flag() alwaysinline nounwind {
  %out = alloca ptr
  %variable = load ptr, ptr @tw_cancellation
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %out)
  %flag = load ptr, ptr %out
  %byte = call ptr @PyByteArray_AsString(ptr %flag)
  call void @Py_DecRef(ptr %flag)
  ret ptr %byte
}

define internal void @close(ptr %context) nounwind {
  store atomic i64 0, ptr %context->running monotonic, align 8
  call void @tw_end(ptr %context)
  call void @lock_contexts()
  %next_idle = load ptr, ptr @idle_contexts
  store ptr %next_idle, ptr %context->next_idle
  store ptr %context, ptr @idle_contexts
  call void @unlock(ptr @contexts_lock)
  ret void
}

; The caller is attached to the interpreter, and calls no Python while it holds this. So no thread
; holds it at a fork, which first stops all the others.
define internal void @lock_contexts() alwaysinline nounwind {
  br i1 $FREE_THREADED, label %lock, label %done
lock:
  call void @lock(ptr @contexts_lock)
  br label %done
done:
  ret void
}

; Python's signal handlers run here, so one that returns lets the program carry on.
define internal void @check_signals_and_deadline(ptr %context, ptr %old_stack) nounwind {
entry:
  %flag = load ptr, ptr %context->cancelled
  %byte = load atomic i8, ptr %flag monotonic, align 1
  %cancelled = icmp ne i8 %byte, 0
  br i1 %cancelled, label %stop, label %check_time
check_time:
  %timeout = load i64, ptr %context->timeout
  %deadline = load i64, ptr %context->deadline
  %now = call i64 @now()
  %timed = icmp ne i64 %timeout, 0
  %past = icmp sge i64 %now, %deadline
  %late = and i1 %timed, %past
  br i1 %late, label %stop, label %check_thread
check_thread:
  %owner = load i64, ptr %context->owner
  %main = load i64, ptr @tw_main_thread
  %handles_signals = icmp eq i64 %owner, %main
  br i1 %handles_signals, label %check_signals, label %done
check_signals:
  %state = load ptr, ptr %context->thread_state
  call void @PyEval_RestoreThread(ptr %state)
  %error = call i32 @PyErr_CheckSignals()
  %same_state = call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %error, 0
  br i1 %raised, label %stop, label %done
stop:
  %status = phi i32 [ $CANCELLED, %entry ], [ $TIMED_OUT, %check_time ], [ $HOST_RAISED, %check_signals ]
  store atomic i32 %status, ptr %context->status monotonic, align 4
  br label %done
done:
  ret void
}

; Call `context->host(request)`, and give whether it raised.
define internal i1 @ask_host(ptr %context, i64 %request) nounwind {
  store i64 %request, ptr %context->request
  call void @on_host_stack(ptr %context, ptr @serve_request)
  %status = load i32, ptr %context->status
  %failed = icmp ne i32 %status, $OK
  ret i1 %failed
}

define internal void @serve_request(ptr %context, ptr %old_stack) nounwind {
  %state = load ptr, ptr %context->thread_state
  call void @PyEval_RestoreThread(ptr %state)
  %host = load ptr, ptr %context->host
  %request = load i64, ptr %context->request
  %answer = call ptr @call_python(ptr %host, i64 %request)
  call void @Py_DecRef(ptr %answer)
  %raised = icmp eq ptr %answer, null
  %status = select i1 %raised, i32 $HOST_RAISED, i32 $OK
  call void @tw_fail(ptr %context, i32 %status, i64 -1)
  %same_state = call ptr @PyEval_SaveThread()
  ret void
}

define internal ptr @call_python(ptr %callable, i64 %argument) nounwind {
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %callable, ptr @one_integer, i64 %argument)
  ret ptr %result
}

define internal i64 @now() nounwind {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $CLOCK_MONOTONIC, ptr %time)
  %parts = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %parts, 0
  %nanoseconds = extractvalue { i64, i64 } %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  ret i64 %now
}
