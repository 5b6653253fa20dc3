; What the `call_once` instructions in progress have given so far. The outermost forgets it all.
; Memos form a search tree, which the bits of their arguments' addresses steer, lowest first.

; A new reference to what `%function` gave for `%argument`, or null.
define ptr @tw_recall(ptr %context, ptr %function, ptr %argument) nounwind {
  %link = call ptr @link_to_memo(ptr %context, ptr %function, ptr %argument)
  %memo = load ptr, ptr %link
  %none = icmp eq ptr %memo, null
  br i1 %none, label %unknown, label %known
unknown:
  ret ptr null
known:
  %result = load ptr, ptr %memo->memo_result
  call void @retain(ptr %result)
  ret ptr %result
}

; A new reference to `%argument` for `tw_end_once`, or null if no other call can be given it.
define ptr @tw_begin_once(ptr %context, ptr %argument) nounwind {
  %open = load i64, ptr %context->once_depth
  %more = add i64 %open, 1
  store i64 %more, ptr %context->once_depth
  %count = load i32, ptr %argument->count
  %alone = icmp eq i32 %count, 1
  %outermost = icmp eq i64 %open, 0
  %needless = or i1 %alone, %outermost
  br i1 %needless, label %skip, label %hold
skip:
  ret ptr null
hold:
  call void @retain(ptr %argument)
  ret ptr %argument
}

; Gives `%result`, or null if there is no memory to remember it.
define ptr @tw_end_once(ptr %context, ptr %function, ptr %argument, ptr %result) nounwind {
entry:
  %open = load i64, ptr %context->once_depth
  %fewer = sub i64 %open, 1
  store i64 %fewer, ptr %context->once_depth
  %newest = load ptr, ptr %context->newest_memo
  %any = icmp ne ptr %newest, null
  %needless = icmp eq ptr %argument, null
  br i1 %needless, label %leave, label %make
make:
  %children = select i1 %any, i32 3, i32 2
  %memo = call ptr @tw_new(ptr %context, i64 $Memo, i32 0, i32 %children)
  %failed = icmp eq ptr %memo, null
  br i1 %failed, label %refuse, label %remember
refuse:
  ret ptr null
remember:
  call void @retain(ptr %result)
  store ptr %argument, ptr %memo->memo_argument
  store ptr %result, ptr %memo->memo_result
  store ptr %newest, ptr %memo->older_memo
  store ptr %function, ptr %memo->memo_function
  store [2 x ptr] zeroinitializer, ptr %memo->branches
  %link = call ptr @link_to_memo(ptr %context, ptr %function, ptr %argument)
  store ptr %memo, ptr %link
  store ptr %memo, ptr %context->newest_memo
  br label %done
leave:
  %outermost = icmp eq i64 %fewer, 0
  %forgets = and i1 %outermost, %any
  br i1 %forgets, label %forget, label %done
forget:
  call void @release(ptr %context, ptr %newest)
  store ptr null, ptr %context->newest_memo
  store ptr null, ptr %context->root_memo
  br label %done
done:
  ret ptr %result
}

; Where the tree points at a memo, or would.
define internal ptr @link_to_memo(ptr %context, ptr %function, ptr %argument) nounwind {
entry:
  %root = getelementptr i8, ptr %context->root_memo, i64 0
  %address = ptrtoint ptr %argument to i64
  %granule = udiv i64 %address, $GRANULE
  br label %look
look:
  %link = phi ptr [ %root, %entry ], [ %branch, %compare ]
  %path = phi i64 [ %granule, %entry ], [ %rest, %compare ]
  %memo = load ptr, ptr %link
  %end = icmp eq ptr %memo, null
  br i1 %end, label %done, label %compare
compare:
  %its_argument = load ptr, ptr %memo->memo_argument
  %its_function = load ptr, ptr %memo->memo_function
  %same_argument = icmp eq ptr %its_argument, %argument
  %same_function = icmp eq ptr %its_function, %function
  %found = and i1 %same_argument, %same_function
  %side = and i64 %path, 1
  %rest = lshr i64 %path, 1
  %branch = getelementptr ptr, ptr %memo->branches, i64 %side
  br i1 %found, label %done, label %look
done:
  ret ptr %link
}
