; A thread that asks each run to poll a few times a second, which is how a run comes to notice a
; signal or its deadline. Once all has been quiet for a while it frees spare memory and sleeps.

declare i32 @usleep(i32)

@ticker = internal global [$Mailbox x i8] zeroinitializer, align 128
@ticker_started = internal global i1 false
; Contexts are never freed, so this list of them all can be walked at any time.
@newest_context = internal global ptr null

; The caller is attached to the interpreter.
define internal void @rouse_ticker() nounwind {
entry:
  %message = load atomic ptr, ptr @ticker->message monotonic, align 8
  %told = icmp ne ptr %message, null
  br i1 %told, label %done, label %find
find:
  call void @lock_contexts()
  %started = load i1, ptr @ticker_started
  br i1 %started, label %tell, label %start
start:
  %succeeded = call i1 @start_thread(ptr @tick, ptr @ticker)
  store i1 %succeeded, ptr @ticker_started
  call void @unlock(ptr @contexts_lock)
  br label %done
tell:
  call void @unlock(ptr @contexts_lock)
  store atomic ptr @ticker, ptr @ticker->message seq_cst, align 8
  call void @wake(ptr @ticker)
  br label %done
done:
  ret void
}

define internal ptr @tick(ptr %mailbox) nounwind {
entry:
  br label %loop
loop:
  %quiet = phi i64 [ 0, %entry ], [ %now_quiet, %loop ], [ 0, %rest ]
  call i32 @usleep(i32 $TICK_MICROSECONDS)
  %message = atomicrmw xchg ptr %mailbox->message, ptr null seq_cst
  %roused = icmp ne ptr %message, null
  %running = call i1 @call_for_attention()
  %busy = or i1 %roused, %running
  %longer = add i64 %quiet, 1
  %now_quiet = select i1 %busy, i64 0, i64 %longer
  %bored = icmp eq i64 %now_quiet, $TICKS_BEFORE_SLEEP
  br i1 %bored, label %rest, label %loop
rest:
  call void @tw_trim()
  call void @sleep_until_woken(ptr %mailbox)
  br label %loop
}

; Have every run poll now, without waiting for the next tick.
define void @tw_alert_runs() nounwind {
  %any = call i1 @call_for_attention()
  ret void
}

; Gives whether any run is in progress.
define internal i1 @call_for_attention() alwaysinline nounwind {
entry:
  %newest = load atomic ptr, ptr @newest_context acquire, align 8
  br label %loop
loop:
  %context = phi ptr [ %newest, %entry ], [ %older, %look ], [ %older, %ask ]
  %any = phi i1 [ false, %entry ], [ %any, %look ], [ true, %ask ]
  %end = icmp eq ptr %context, null
  br i1 %end, label %done, label %look
look:
  %older = load ptr, ptr %context->older
  %state = load atomic i64, ptr %context->running monotonic, align 8
  %running = icmp ne i64 %state, 0
  br i1 %running, label %ask, label %loop
ask:
  store atomic i32 1, ptr %context->attention monotonic, align 4
  br label %loop
done:
  ret i1 %any
}

; In the child of a fork there is no ticker, and other threads' runs will never end.
define void @tw_ticker_after_fork() nounwind {
entry:
  store i1 false, ptr @ticker_started
  store ptr null, ptr @ticker->message
  %self = call i64 @pthread_self()
  %newest = load ptr, ptr @newest_context
  br label %loop
loop:
  %context = phi ptr [ %newest, %entry ], [ %older, %look ], [ %older, %abandon ]
  %end = icmp eq ptr %context, null
  br i1 %end, label %done, label %look
look:
  %older = load ptr, ptr %context->older
  %owner = load i64, ptr %context->owner
  %ours = icmp eq i64 %owner, %self
  br i1 %ours, label %loop, label %abandon
abandon:
  store i64 0, ptr %context->running
  br label %loop
done:
  ret void
}
