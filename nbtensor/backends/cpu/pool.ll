; The thread pool. `run` takes a whole job through its waves; workers help with each wave that is wide enough.
;
; A wave's tasks are dealt out in chunks. Each seat's share of them is one word, (end << 32 | next). Its owner takes
; chunks from the front, and others take them from the back once their own are gone. A thread reads what the wave is
; only while it holds a chunk that it has not reported, so one that wakes late does no harm, and nobody waits for it.
; Seat 0 is the caller's. pool.py builds the tables that are described here.

%Job = type { i64, i64, i64, i64 }            ; arrays, word of the first time, waves, watched flags; then the waves
%Wave = type { ptr, i64, i64, i64, i64, i64 } ; function, tasks, tasks in a chunk, most threads, buffers, arguments;
%Argument = type { i64, i64 }                 ;   then for each argument a word of the frame, and what to add to it
%Run = type { ptr, i64, i64, i64 }            ; a wave, its first task, a number of tasks, a word for their time
%Frame = type { i64, i64, i64 }               ; cancelled, raised flags, zero; then arrays, scalars and times
%Seat = type { i64, i64, ptr, ptr, [12 x i64] } ; share, asleep, the lock to sleep on, scratch; two cache lines

@seats = internal global [$MOST_THREADS x %Seat] zeroinitializer, align 128
@taken = internal global i64 0, align 128      ; whether some caller has the workers
@round = internal global i64 0, align 128      ; counts the waves that were offered to them
@width = internal global i64 0                 ; how many seats have a share
@job = internal global ptr null
@wave = internal global ptr null
@arguments = internal global ptr null
@frame = internal global ptr null
@unreported = internal global i64 0, align 128 ; chunks

$CLOCK_AND_YIELD ; @nanoseconds and @give_way
declare i32 @fetestexcept(i32)
declare i32 @feclearexcept(i32)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyThread_start_new_thread(ptr, ptr) ; a `long`, of which Windows has only these bits
declare i64 @llvm.smin.i64(i64, i64)

define internal i64 @word(ptr %table, i64 %number) alwaysinline {
  %address = getelementptr i64, ptr %table, i64 %number
  %value = load i64, ptr %address
  ret i64 %value
}

; One turn of waiting. Giving way takes a microsecond, so it is only for a wait that has lasted.
define internal i64 @waited_since(i64 %began) alwaysinline {
start:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %began
  %lasts = icmp sgt i64 %waited, $EAGER_NANOSECONDS
  br i1 %lasts, label %yield, label %done
yield:
  call void @give_way()
  br label %done
done:
  ret i64 %waited
}

; Moves this thread's floating-point status flags into a frame.
define internal void @collect_flags(ptr %job, ptr %frame) noinline {
  %watched = call i64 @word(ptr %job, i64 3)
  %mask = trunc i64 %watched to i32
  %flags = call i32 @fetestexcept(i32 %mask)
  %any = icmp ne i32 %flags, 0
  br i1 %any, label %raised, label %done
raised:
  call i32 @feclearexcept(i32 %flags)
  %wide = zext i32 %flags to i64
  %all = getelementptr %Frame, ptr %frame, i64 0, i32 1
  atomicrmw or ptr %all, i64 %wide monotonic
  br label %done
done:
  ret void
}

; Runs up to `count` tasks from `first` on, unless the job is cancelled.
define internal void @run_tasks(ptr %wave, ptr %buffers, ptr %frame, i64 %first, i64 %count, ptr %scratch) noinline {
start:
  %function = load ptr, ptr %wave
  %tasks = call i64 @word(ptr %wave, i64 1)
  %buffer_count = call i64 @word(ptr %wave, i64 4)
  %scalars = getelementptr i64, ptr %buffers, i64 %buffer_count
  %reach = add i64 %first, %count
  %end = call i64 @llvm.smin.i64(i64 %reach, i64 %tasks)
  br label %test
test:
  %task = phi i64 [ %first, %start ], [ %next, %body ]
  %cancelled = load atomic i64, ptr %frame monotonic, align 8
  %wanted = icmp eq i64 %cancelled, 0
  %more = icmp slt i64 %task, %end
  %go = and i1 %wanted, %more
  br i1 %go, label %body, label %done
body:
  call void %function(ptr %buffers, ptr %scalars, i64 %task, ptr %scratch, ptr %frame)
  %next = add i64 %task, 1
  br label %test
done:
  ret void
}

; Takes one chunk of a seat's share and gives its number, or -1 if none is left.
define internal i64 @claim(ptr %seat, i1 %own) {
start:
  br label %look
look:
  %share = load atomic i64, ptr %seat monotonic, align 8
  %next = and i64 %share, 4294967295
  %end = lshr i64 %share, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %take, label %none
take:
  %change = select i1 %own, i64 1, i64 -4294967296
  %rest = add i64 %share, %change
  %outcome = cmpxchg ptr %seat, i64 %share, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %taken, label %look
taken:
  %last = sub i64 %end, 1
  %chunk = select i1 %own, i64 %next, i64 %last
  ret i64 %chunk
none:
  ret i64 -1
}

; Runs chunks until no seat has any, its own first, and then reports them.
define internal void @help(i64 %number, i64 %width, ptr %scratch) noinline {
start:
  br label %visit
visit:
  %distance = phi i64 [ 0, %start ], [ %distance, %run ], [ %further, %move_on ]
  %done = phi i64 [ 0, %start ], [ %one_more, %run ], [ %done, %move_on ]
  %sum = add i64 %number, %distance
  %other = urem i64 %sum, %width
  %seat = getelementptr %Seat, ptr @seats, i64 %other
  %own = icmp eq i64 %distance, 0
  %chunk = call i64 @claim(ptr %seat, i1 %own)
  %got = icmp sge i64 %chunk, 0
  br i1 %got, label %run, label %move_on
run:
  %wave = load ptr, ptr @wave
  %arguments = load ptr, ptr @arguments
  %frame = load ptr, ptr @frame
  %grain = call i64 @word(ptr %wave, i64 2)
  %first = mul i64 %chunk, %grain
  call void @run_tasks(ptr %wave, ptr %arguments, ptr %frame, i64 %first, i64 %grain, ptr %scratch)
  %one_more = add i64 %done, 1
  br label %visit
move_on:
  %further = add i64 %distance, 1
  %more = icmp ult i64 %further, %width
  br i1 %more, label %visit, label %finish
finish:
  %helped = icmp ne i64 %done, 0
  br i1 %helped, label %report, label %leave
report:
  %its_job = load ptr, ptr @job
  %its_frame = load ptr, ptr @frame
  call void @collect_flags(ptr %its_job, ptr %its_frame)
  atomicrmw sub ptr @unreported, i64 %done release
  br label %leave
leave:
  ret void
}

; A worker's life: help with each new round, spin for a while in case another follows, then sleep.
define internal void @work(ptr %argument) {
start:
  %number = ptrtoint ptr %argument to i64
  %asleep = getelementptr %Seat, ptr @seats, i64 %number, i32 1
  %lock_field = getelementptr %Seat, ptr @seats, i64 %number, i32 2
  %scratch_field = getelementptr %Seat, ptr @seats, i64 %number, i32 3
  %lock = load ptr, ptr %lock_field
  %scratch = load ptr, ptr %scratch_field
  call i32 @feclearexcept(i32 -1)
  br label %rest
rest:
  %handled = phi i64 [ 0, %start ], [ %round, %join ], [ %seen, %doze ], [ %seen, %sleep ]
  %now = call i64 @nanoseconds()
  br label %spin
spin:
  %seen = phi i64 [ %handled, %rest ], [ %round, %wait ]
  %round = load atomic i64, ptr @round acquire, align 8
  %width = load atomic i64, ptr @width monotonic, align 8
  %new = icmp ne i64 %round, %seen
  %seated = icmp ult i64 %number, %width
  %needed = and i1 %new, %seated
  br i1 %needed, label %join, label %wait
join:
  call void @help(i64 %number, i64 %width, ptr %scratch)
  br label %rest
wait:
  %waited = call i64 @waited_since(i64 %now)
  %early = icmp slt i64 %waited, $SPIN_NANOSECONDS
  br i1 %early, label %spin, label %announce
announce:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %latest = load atomic i64, ptr @round seq_cst, align 8
  %missed = icmp ne i64 %latest, %round
  br i1 %missed, label %doze, label %sleep
doze:
  ; If a caller saw the announcement first, it releases the lock, which must then be taken.
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %unseen = icmp ne i64 %was, 0
  br i1 %unseen, label %rest, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %rest
}

; Starts the worker for a seat, and says whether that worked.
define i64 @hire(i64 %number, ptr %scratch) {
  %lock = call ptr @PyThread_allocate_lock()
  %has_lock = icmp ne ptr %lock, null
  br i1 %has_lock, label %start, label %fail
start:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %lock_field = getelementptr %Seat, ptr @seats, i64 %number, i32 2
  %scratch_field = getelementptr %Seat, ptr @seats, i64 %number, i32 3
  store ptr %lock, ptr %lock_field
  store ptr %scratch, ptr %scratch_field
  %argument = inttoptr i64 %number to ptr
  %thread = call i32 @PyThread_start_new_thread(ptr @work, ptr %argument)
  %started = icmp ne i32 %thread, -1
  %answer = zext i1 %started to i64
  ret i64 %answer
fail:
  ret i64 0
}

; Gives each of `width` seats its share of a wave.
define internal void @deal(ptr %job, ptr %wave, ptr %arguments, ptr %frame, i64 %width) noinline {
start:
  store ptr %job, ptr @job
  store ptr %wave, ptr @wave
  store ptr %arguments, ptr @arguments
  store ptr %frame, ptr @frame
  store atomic i64 %width, ptr @width monotonic, align 8
  %tasks = call i64 @word(ptr %wave, i64 1)
  %grain = call i64 @word(ptr %wave, i64 2)
  %last_task = sub i64 %tasks, 1
  %last_chunk = udiv i64 %last_task, %grain
  %chunks = add i64 %last_chunk, 1
  store atomic i64 %chunks, ptr @unreported monotonic, align 8
  br label %deal
deal:
  %number = phi i64 [ 0, %start ], [ %dealt, %deal ]
  %first = phi i64 [ 0, %start ], [ %end, %deal ]
  %dealt = add i64 %number, 1
  %scaled = mul i64 %dealt, %chunks
  %end = udiv i64 %scaled, %width
  %high = shl i64 %end, 32
  %share = or i64 %high, %first
  %seat = getelementptr %Seat, ptr @seats, i64 %number
  store atomic i64 %share, ptr %seat release, align 8
  %more_seats = icmp ult i64 %dealt, %width
  br i1 %more_seats, label %deal, label %done
done:
  ret void
}

; Waits until every chunk is reported.
define internal void @finish() noinline {
start:
  %began = call i64 @nanoseconds()
  br label %look
look:
  %left = load atomic i64, ptr @unreported acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %done, label %wait
wait:
  call i64 @waited_since(i64 %began)
  br label %look
done:
  ret void
}

; Wakes the workers of the seats that have a share, and works with them.
define internal void @work_together(i64 %width, ptr %scratch) noinline {
announce:
  atomicrmw add ptr @round, i64 1 seq_cst
  br label %check
check:
  %worker = phi i64 [ 1, %announce ], [ %next_worker, %checked ]
  %asleep = getelementptr %Seat, ptr @seats, i64 %worker, i32 1
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %sleeps = icmp ne i64 %was, 0
  br i1 %sleeps, label %wake, label %checked
wake:
  %lock_field = getelementptr %Seat, ptr @seats, i64 %worker, i32 2
  %lock = load ptr, ptr %lock_field
  call void @PyThread_release_lock(ptr %lock)
  br label %checked
checked:
  %next_worker = add i64 %worker, 1
  %more_workers = icmp ult i64 %next_worker, %width
  br i1 %more_workers, label %check, label %work
work:
  call void @help(i64 0, i64 %width, ptr %scratch)
  call void @finish()
  ret void
}

; Looks a wave's arguments up in the frame, and gives the address of the next wave.
define internal ptr @gather(ptr %wave, ptr %frame, ptr %arguments) noinline {
start:
  %count = call i64 @word(ptr %wave, i64 5)
  %recipes = getelementptr %Wave, ptr %wave, i64 1
  br label %test
test:
  %number = phi i64 [ 0, %start ], [ %next, %body ]
  %recipe = getelementptr %Argument, ptr %recipes, i64 %number
  %more = icmp ult i64 %number, %count
  br i1 %more, label %body, label %done
body:
  %where = call i64 @word(ptr %recipe, i64 0)
  %offset = call i64 @word(ptr %recipe, i64 1)
  %base = call i64 @word(ptr %frame, i64 %where)
  %value = add i64 %base, %offset
  %argument = getelementptr i64, ptr %arguments, i64 %number
  store i64 %value, ptr %argument
  %next = add i64 %number, 1
  br label %test
done:
  ret ptr %recipe
}

; The function of a wave whose tasks are tiles. Its numbers are a table of runs, the most arguments that any has, and
; the number of each tile's first run. It adds the time of each run to a word of the frame.
define void @run_tile(ptr %buffers, ptr %numbers, i64 %tile, ptr %scratch, ptr %frame) {
start:
  %runs = load ptr, ptr %numbers
  %most = call i64 @word(ptr %numbers, i64 1)
  %arguments = alloca i64, i64 %most
  %bounds = getelementptr i64, ptr %numbers, i64 %tile
  %first_run = call i64 @word(ptr %bounds, i64 2)
  %end = call i64 @word(ptr %bounds, i64 3)
  %began = call i64 @nanoseconds()
  br label %body
body:
  %number = phi i64 [ %first_run, %start ], [ %next, %body ]
  %before = phi i64 [ %began, %start ], [ %now, %body ]
  %run = getelementptr %Run, ptr %runs, i64 %number
  %wave = load ptr, ptr %run
  %first = call i64 @word(ptr %run, i64 1)
  %count = call i64 @word(ptr %run, i64 2)
  %where = call i64 @word(ptr %run, i64 3)
  call ptr @gather(ptr %wave, ptr %frame, ptr %arguments)
  call void @run_tasks(ptr %wave, ptr %arguments, ptr %frame, i64 %first, i64 %count, ptr %scratch)
  %now = call i64 @nanoseconds()
  %spent = sub i64 %now, %before
  %total = getelementptr i64, ptr %frame, i64 %where
  %old = load i64, ptr %total
  %new = add i64 %old, %spent
  store i64 %new, ptr %total
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %end
  br i1 %more, label %body, label %done
done:
  ret void
}

; Runs one wave, and gives the address of the next. A caller that finds the workers taken works alone.
define internal ptr @run_wave(ptr %job, ptr %wave, ptr %frame, i64 %threads, ptr %scratch) noinline {
  %count = call i64 @word(ptr %wave, i64 5)
  %arguments = alloca i64, i64 %count
  %recipe = call ptr @gather(ptr %wave, ptr %frame, ptr %arguments)
  %useful = call i64 @word(ptr %wave, i64 3)
  %width = call i64 @llvm.smin.i64(i64 %useful, i64 %threads)
  %wide = icmp sgt i64 %width, 1
  br i1 %wide, label %ask, label %alone
ask:
  %taken = atomicrmw xchg ptr @taken, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %together, label %alone
together:
  call void @deal(ptr %job, ptr %wave, ptr %arguments, ptr %frame, i64 %width)
  call void @work_together(i64 %width, ptr %scratch)
  store atomic i64 0, ptr @taken release, align 8
  ret ptr %recipe
alone:
  %tasks = call i64 @word(ptr %wave, i64 1)
  call void @run_tasks(ptr %wave, ptr %arguments, ptr %frame, i64 0, i64 %tasks, ptr %scratch)
  ret ptr %recipe
}

; Runs a job. The frame's arrays come as NumPy objects; the last of them begins with the caller's scratch memory.
define void @run(ptr %job, ptr %frame, i64 %threads) {
start:
  %array_count = call i64 @word(ptr %job, i64 0)
  %first_time = call i64 @word(ptr %job, i64 1)
  %wave_count = call i64 @word(ptr %job, i64 2)
  %waves = getelementptr %Job, ptr %job, i64 1
  %arrays = getelementptr %Frame, ptr %frame, i64 1
  %times = getelementptr i64, ptr %frame, i64 %first_time
  %stale = alloca %Frame
  call void @collect_flags(ptr %job, ptr %stale)
  br label %unwrap
unwrap:
  %slot = phi i64 [ 0, %start ], [ %next_slot, %unwrap ]
  %entry = getelementptr ptr, ptr %arrays, i64 %slot
  %object = load ptr, ptr %entry
  %data_field = getelementptr i8, ptr %object, i64 $DATA_OFFSET
  %data = load ptr, ptr %data_field
  store ptr %data, ptr %entry
  %next_slot = add i64 %slot, 1
  %more_arrays = icmp ult i64 %next_slot, %array_count
  br i1 %more_arrays, label %unwrap, label %test
test:
  %number = phi i64 [ 0, %unwrap ], [ %next, %body ]
  %wave = phi ptr [ %waves, %unwrap ], [ %next_wave, %body ]
  %now = call i64 @nanoseconds()
  %time = getelementptr i64, ptr %times, i64 %number
  store i64 %now, ptr %time
  %more_waves = icmp ult i64 %number, %wave_count
  br i1 %more_waves, label %body, label %done
body:
  %next_wave = call ptr @run_wave(ptr %job, ptr %wave, ptr %frame, i64 %threads, ptr %data)
  %next = add i64 %number, 1
  br label %test
done:
  call void @collect_flags(ptr %job, ptr %frame)
  ret void
}

; A wave's function for `spread`, whose own arguments stand in the place of the buffers.
define internal void @run_part(ptr %given, ptr %scalars, i64 %part, ptr %scratch, ptr %frame) {
  %task = load ptr, ptr %given
  %context = call i64 @word(ptr %given, i64 1)
  %block = call i64 @word(ptr %given, i64 2)
  %parts = call i64 @word(ptr %given, i64 3)
  call void %task(i64 %context, i64 %block, i64 %part, i64 %parts)
  ret void
}

; What a borrowed thread does. Its flags are left over from its own work.
define internal void @help_as_guest(ptr %argument) {
start:
  %number = ptrtoint ptr %argument to i64
  %is_guest = icmp ne i64 %number, 0
  br i1 %is_guest, label %clear, label %work
clear:
  %stale = alloca %Frame
  %job = load ptr, ptr @job
  call void @collect_flags(ptr %job, ptr %stale)
  br label %work
work:
  %width = load atomic i64, ptr @width monotonic, align 8
  call void @help(i64 %number, i64 %width, ptr null)
  ret void
}

; For compiled loops. Given a task, a context, a block and a number of parts, it calls the task for each part.
; It gives the watched flags that it took from any thread; those of a caller that worked alone stay up.
; With a lender, which is described in borrowing.py, that one's threads take the place of the workers.
define i64 @spread(ptr %given, i64 %threads, i64 %watched, ptr %lender) {
start:
  %job = alloca %Job
  %wave = alloca %Wave
  %frame = alloca %Frame
  %parts = call i64 @word(ptr %given, i64 3)
  %its_job = insertvalue %Job zeroinitializer, i64 %watched, 3
  %its_wave = insertvalue %Wave { ptr @run_part, i64 0, i64 1, i64 0, i64 0, i64 0 }, i64 %parts, 1
  store %Job %its_job, ptr %job
  store %Wave %its_wave, ptr %wave
  store %Frame zeroinitializer, ptr %frame
  %taken = atomicrmw xchg ptr @taken, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %together, label %alone
together:
  call void @deal(ptr %job, ptr %wave, ptr %given, ptr %frame, i64 %threads)
  %has_lender = icmp ne ptr %lender, null
  br i1 %has_lender, label %borrow, label %own
borrow:
  %count = trunc i64 %threads to i32
  call i32 %lender(i32 %count, ptr @help_as_guest, ptr null, i32 1)
  call void @finish()
  br label %done
own:
  call void @work_together(i64 %threads, ptr null)
  br label %done
done:
  store atomic i64 0, ptr @taken release, align 8
  %flags = call i64 @word(ptr %frame, i64 1)
  ret i64 %flags
alone:
  call void @run_tasks(ptr %wave, ptr %given, ptr %frame, i64 0, i64 %parts, ptr null)
  ret i64 0
}
