; The handler by which XLA calls every machine-code kernel, and shares its tasks among threads.
; The structures follow xla/ffi/api/c_api.h, which only grows.

%Buffers = type { i64, ptr, i64, ptr, ptr }            ; size, extension, count, kinds, items
%Attributes = type { i64, ptr, i64, ptr, ptr, ptr }    ; size, extension, count, kinds, names, items
%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers, %Attributes }
%Buffer = type { i64, ptr, i32, ptr }                  ; size, extension, dtype, data
%Api = type { i64, ptr, [3 x i64], ptr, [13 x ptr] }   ; size, extension, version, internal, functions

; As `Entry` in _handler.py: next, key, users, function, tasks, workers, scratch bytes of each.
%Entry = type { ptr, i64, i64, ptr, i64, i64, i64 }

; One call of a kernel: entry, workers, joined, users, tasks done, arrays, scratch. Then comes a
; cache line for each worker, and then the list of arrays. A helper may start after the call has
; returned, so the job is on the heap and its last user frees it.
%Job = type { ptr, i64, i64, i64, i64, ptr, ptr, i64, [0 x [8 x i64]] }

@buckets = global [4096 x ptr] zeroinitializer
@type_id = global i64 0
@type_info = global { i64, ptr, ptr } { i64 24, ptr null, ptr @release }
@not_linked = private constant [48 x i8] c"the machine code of this kernel is not in place\00"
@no_memory = private constant [35 x i8] c"no memory is left to call a kernel\00"

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()

; Call function `number` of XLA's table on { size, null, first, second, third, fourth }.
define internal ptr @call_xla(ptr %frame, i64 %number, i64 %size, ptr %first, ptr %second, ptr %third, ptr %fourth) {
  %request = alloca [6 x ptr]
  %size.word = inttoptr i64 %size to ptr
  %with.size = insertvalue [6 x ptr] zeroinitializer, ptr %size.word, 0
  %with.first = insertvalue [6 x ptr] %with.size, ptr %first, 2
  %with.second = insertvalue [6 x ptr] %with.first, ptr %second, 3
  %with.third = insertvalue [6 x ptr] %with.second, ptr %third, 4
  %whole = insertvalue [6 x ptr] %with.third, ptr %fourth, 5
  store [6 x ptr] %whole, ptr %request
  %api.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %function.at = getelementptr %Api, ptr %api, i32 0, i32 4, i64 %number
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %request)
  ret ptr %error
}

define internal ptr @fail(ptr %frame, ptr %message) {
  %internal = inttoptr i64 13 to ptr
  %error = call ptr @call_xla(ptr %frame, i64 0, i64 28, ptr %message, ptr %internal, ptr null, ptr null)
  ret ptr %error
}

; XLA asks a handler for its version by calling it with an extension. Return whether it did so.
define internal i1 @answer_version(ptr %frame) {
  %extension.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %is.plain = icmp eq ptr %extension, null
  br i1 %is.plain, label %no, label %extended
extended:
  %kind.at = getelementptr i8, ptr %extension, i64 8
  %kind = load i32, ptr %kind.at
  %asks = icmp eq i32 %kind, 1
  br i1 %asks, label %yes, label %no
yes:
  %metadata.at = getelementptr i8, ptr %extension, i64 24
  %metadata = load ptr, ptr %metadata.at
  %version = getelementptr i8, ptr %metadata, i64 8
  store { i64, ptr, i32, i32 } { i64 24, ptr null, i32 0, i32 3 }, ptr %version
  ret i1 true
no:
  ret i1 false
}

; Return the entry that the call's first attribute is the key of, or null.
define internal ptr @find(ptr %frame) {
start:
  %items.at = getelementptr %Frame, ptr %frame, i32 0, i32 7, i32 5
  %items = load ptr, ptr %items.at
  %scalar = load ptr, ptr %items
  %key.at.at = getelementptr i8, ptr %scalar, i64 8
  %key.at = load ptr, ptr %key.at.at
  %key = load i64, ptr %key.at
  %bucket = and i64 %key, 4095
  %first.at = getelementptr ptr, ptr @buckets, i64 %bucket
  br label %follow
follow:
  %entry.at = phi ptr [ %first.at, %start ], [ %entry, %compare ]
  %entry = load atomic ptr, ptr %entry.at acquire, align 8
  %is.end = icmp eq ptr %entry, null
  br i1 %is.end, label %end, label %compare
compare:
  %own.at = getelementptr %Entry, ptr %entry, i32 0, i32 1
  %own = load i64, ptr %own.at
  %is.it = icmp eq i64 %own, %key
  br i1 %is.it, label %end, label %follow
end:
  ret ptr %entry
}

; Python calls this with the GIL held.
define ptr @add_entry(i64 %key) {
  %entry = call ptr @calloc(i64 7, i64 8)
  %is.refused = icmp eq ptr %entry, null
  br i1 %is.refused, label %end, label %insert
insert:
  %bucket = and i64 %key, 4095
  %first.at = getelementptr ptr, ptr @buckets, i64 %bucket
  %first = load ptr, ptr %first.at
  store ptr %first, ptr %entry
  %key.at = getelementptr %Entry, ptr %entry, i32 0, i32 1
  store i64 %key, ptr %key.at
  store atomic ptr %entry, ptr %first.at release, align 8
  br label %end
end:
  ret ptr %entry
}

; XLA calls this as it makes an executable, and `release` as it frees one, after its last run.
define ptr @instantiate(ptr %frame) {
  %was.asked = call i1 @answer_version(ptr %frame)
  br i1 %was.asked, label %answered, label %look
answered:
  ret ptr null
look:
  %entry = call ptr @find(ptr %frame)
  %is.unknown = icmp eq ptr %entry, null
  br i1 %is.unknown, label %missing, label %known
known:
  %function.at = getelementptr %Entry, ptr %entry, i32 0, i32 3
  %function = load ptr, ptr %function.at
  %is.unloaded = icmp eq ptr %function, null
  br i1 %is.unloaded, label %missing, label %use
use:
  %users = getelementptr %Entry, ptr %entry, i32 0, i32 2
  atomicrmw add ptr %users, i64 1 acq_rel
  %context.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %error = call ptr @call_xla(ptr %frame, i64 7, i64 48, ptr %context, ptr null, ptr @type_id, ptr %entry)  ; State_Set
  ret ptr %error
missing:
  %failure = call ptr @fail(ptr %frame, ptr @not_linked)
  ret ptr %failure
}

define internal void @release(ptr %entry) {
  %users = getelementptr %Entry, ptr %entry, i32 0, i32 2
  atomicrmw sub ptr %users, i64 1 acq_rel
  ret void
}

; Each worker has a range of the tasks, so that it meets the same data in one kernel after another.
; It takes its own from the front, and then the others' from the back. A range's counter has the
; number taken from the front in its low half, and that from the back in its high half.
define internal void @work(ptr %job, i64 %worker) {
start:
  %fields = load { ptr, i64 }, ptr %job
  %entry = extractvalue { ptr, i64 } %fields, 0
  %workers = extractvalue { ptr, i64 } %fields, 1
  %code.at = getelementptr %Entry, ptr %entry, i32 0, i32 3
  %code = load { ptr, i64, i64, i64 }, ptr %code.at
  %function = extractvalue { ptr, i64, i64, i64 } %code, 0
  %tasks = extractvalue { ptr, i64, i64, i64 } %code, 1
  %bytes = extractvalue { ptr, i64, i64, i64 } %code, 3
  %memory.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %memory = load { ptr, ptr }, ptr %memory.at
  %arrays = extractvalue { ptr, ptr } %memory, 0
  %all.scratch = extractvalue { ptr, ptr } %memory, 1
  %scratch.offset = mul i64 %bytes, %worker
  %scratch = getelementptr i8, ptr %all.scratch, i64 %scratch.offset
  br label %take
take:
  %turn = phi i64 [ 0, %start ], [ %turn, %run ], [ %next.turn, %exhausted ]
  %previous = phi i64 [ -1, %start ], [ %task, %run ], [ %previous, %exhausted ]
  %count = phi i64 [ 0, %start ], [ %next.count, %run ], [ %count, %exhausted ]
  %shifted = add i64 %worker, %turn
  %owner = urem i64 %shifted, %workers
  %first.scaled = mul i64 %owner, %tasks
  %end.scaled = add i64 %first.scaled, %tasks
  %first = udiv i64 %first.scaled, %workers
  %end = udiv i64 %end.scaled, %workers
  %is.own = icmp eq i64 %turn, 0
  %step = select i1 %is.own, i64 1, i64 4294967296
  %counter = getelementptr %Job, ptr %job, i32 0, i32 8, i64 %owner
  %taken = atomicrmw add ptr %counter, i64 %step monotonic
  %from.front = and i64 %taken, 4294967295
  %from.back = lshr i64 %taken, 32
  %front = add i64 %first, %from.front
  %past.back = sub i64 %end, %from.back
  %any = icmp slt i64 %front, %past.back
  br i1 %any, label %run, label %exhausted
run:
  %back = sub i64 %past.back, 1
  %task = select i1 %is.own, i64 %front, i64 %back
  call void %function(ptr %arrays, ptr %scratch, i64 %task, i64 %previous)
  %next.count = add i64 %count, 1
  br label %take
exhausted:
  %next.turn = add i64 %turn, 1
  %more = icmp slt i64 %next.turn, %workers
  br i1 %more, label %take, label %report
report:
  %done = getelementptr %Job, ptr %job, i32 0, i32 4
  atomicrmw add ptr %done, i64 %count release
  ret void
}

define internal void @leave(ptr %job) {
  %users = getelementptr %Job, ptr %job, i32 0, i32 3
  %before = atomicrmw sub ptr %users, i64 1 acq_rel
  %is.last = icmp eq i64 %before, 1
  br i1 %is.last, label %drop, label %end
drop:
  call void @free(ptr %job)
  br label %end
end:
  ret void
}

define internal void @help(ptr %job) {
  %joined = getelementptr %Job, ptr %job, i32 0, i32 2
  %worker = atomicrmw add ptr %joined, i64 1 monotonic
  call void @work(ptr %job, i64 %worker)
  call void @leave(ptr %job)
  ret void
}

; Write the address of each of `buffers` to `list`, and return where the list goes on.
define internal ptr @list_arrays(ptr %buffers, ptr %list) {
start:
  %all = load %Buffers, ptr %buffers
  %count = extractvalue %Buffers %all, 2
  %items = extractvalue %Buffers %all, 4
  br label %test
test:
  %i = phi i64 [ 0, %start ], [ %next, %copy ]
  %place = getelementptr ptr, ptr %list, i64 %i
  %more = icmp slt i64 %i, %count
  br i1 %more, label %copy, label %end
copy:
  %buffer.at = getelementptr ptr, ptr %items, i64 %i
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %data.at
  store ptr %data, ptr %place
  %next = add i64 %i, 1
  br label %test
end:
  ret ptr %place
}

; Return `wanted`, or the size of XLA's pool of threads if that is less.
define internal i64 @count_workers(ptr %frame, ptr %context, i64 %wanted) {
  %threads.at = alloca i64
  %is.one = icmp eq i64 %wanted, 1
  br i1 %is.one, label %one, label %ask
ask:
  %error = call ptr @call_xla(ptr %frame, i64 12, i64 32, ptr %context, ptr %threads.at, ptr null, ptr null)  ; ThreadPool_NumThreads
  %has.pool = icmp eq ptr %error, null
  br i1 %has.pool, label %some, label %no.pool
some:
  %threads = load i64, ptr %threads.at
  %workers = call i64 @llvm.smin.i64(i64 %threads, i64 %wanted)
  ret i64 %workers
no.pool:
  call ptr @call_xla(ptr %frame, i64 2, i64 24, ptr %error, ptr null, ptr null, ptr null)  ; Error_Destroy
  br label %one
one:
  ret i64 1
}

; The caller works too, and waits only for tasks that were begun, so a busy pool cannot stall it.
define ptr @execute(ptr %frame) {
  %was.asked = call i1 @answer_version(ptr %frame)
  br i1 %was.asked, label %end, label %allocate
allocate:
  %entry = call ptr @find(ptr %frame)
  %counts.at = getelementptr %Entry, ptr %entry, i32 0, i32 4
  %counts = load { i64, i64 }, ptr %counts.at
  %tasks = extractvalue { i64, i64 } %counts, 0
  %wanted = extractvalue { i64, i64 } %counts, 1
  %context.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %workers = call i64 @count_workers(ptr %frame, ptr %context, i64 %wanted)
  %operands = getelementptr %Frame, ptr %frame, i32 0, i32 5
  %results = getelementptr %Frame, ptr %frame, i32 0, i32 6
  %operand.count.at = getelementptr %Buffers, ptr %operands, i32 0, i32 2
  %result.count.at = getelementptr %Buffers, ptr %results, i32 0, i32 2
  %operand.count = load i64, ptr %operand.count.at
  %result.count = load i64, ptr %result.count.at
  %array.count = add i64 %operand.count, %result.count
  %size.at = getelementptr %Job, ptr null, i32 0, i32 8, i64 %workers, i64 %array.count
  %size = ptrtoint ptr %size.at to i64
  %job = call ptr @calloc(i64 1, i64 %size)
  %is.refused = icmp eq ptr %job, null
  br i1 %is.refused, label %refused, label %fill
fill:
  %arrays = getelementptr %Job, ptr %job, i32 0, i32 8, i64 %workers
  %after.operands = call ptr @list_arrays(ptr %operands, ptr %arrays)
  %after.results = call ptr @list_arrays(ptr %results, ptr %after.operands)
  %scratch.at = getelementptr ptr, ptr %after.results, i64 -1
  %scratch = load ptr, ptr %scratch.at
  %with.entry = insertvalue { ptr, i64, i64, i64, i64, ptr, ptr } { ptr null, i64 0, i64 1, i64 0, i64 0, ptr null, ptr null }, ptr %entry, 0
  %with.workers = insertvalue { ptr, i64, i64, i64, i64, ptr, ptr } %with.entry, i64 %workers, 1
  %with.users = insertvalue { ptr, i64, i64, i64, i64, ptr, ptr } %with.workers, i64 %workers, 3
  %with.arrays = insertvalue { ptr, i64, i64, i64, i64, ptr, ptr } %with.users, ptr %arrays, 5
  %whole = insertvalue { ptr, i64, i64, i64, i64, ptr, ptr } %with.arrays, ptr %scratch, 6
  store { ptr, i64, i64, i64, i64, ptr, ptr } %whole, ptr %job
  br label %count.helpers
count.helpers:
  %started = phi i64 [ 1, %fill ], [ %more.started, %schedule ]
  %lacks.helpers = icmp slt i64 %started, %workers
  br i1 %lacks.helpers, label %schedule, label %work
schedule:
  call ptr @call_xla(ptr %frame, i64 11, i64 40, ptr %context, ptr @help, ptr %job, ptr null)  ; ThreadPool_Schedule
  %more.started = add i64 %started, 1
  br label %count.helpers
work:
  call void @work(ptr %job, i64 0)
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 4
  br label %wait
wait:
  %looks = phi i64 [ 0, %work ], [ %more.looks, %pause ], [ %looks, %yield ]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %is.done = icmp eq i64 %done, %tasks
  br i1 %is.done, label %leave, label %pause
pause:  ; On a busy machine, to yield is to lose the core for milliseconds. So it spins first.
  call void asm sideeffect "$pause", ""()
  %more.looks = add i64 %looks, 1
  %is.soon = icmp ult i64 %looks, 16384
  br i1 %is.soon, label %wait, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
leave:
  call void @leave(ptr %job)
  br label %end
end:
  ret ptr null
refused:
  %failure = call ptr @fail(ptr %frame, ptr @no_memory)
  ret ptr %failure
}
