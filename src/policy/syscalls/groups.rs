//! The named groups of system calls. A name that an architecture lacks is skipped there.

pub struct Group {
    pub name: &'static str,
    pub why: &'static str,
    members: &'static str,
}

impl Group {
    pub fn members(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.members.split_ascii_whitespace()
    }
}

/// Uses of a call that the filter tells apart by their arguments. Each is allowed on its own.
pub const NEW_THREAD: &str = "clone:thread";
pub const NEW_PROCESS: &str = "clone:process";
pub const UNIX_SOCKET: &str = "socket:unix";
pub const SETID_MODE: &str = "chmod:setid";
pub const USES: [&str; 4] = [NEW_THREAD, NEW_PROCESS, UNIX_SOCKET, SETID_MODE];

/// No policy can allow these. They answer ENOSYS, so that programs use the older way.
pub const UNFILTERABLE: [(&str, &str); 4] = [
    ("clone3", "its flags are in memory, where a filter cannot rule out a user namespace"),
    ("io_uring_setup", "io_uring does its work without passing the filter"),
    ("io_uring_enter", "io_uring does its work without passing the filter"),
    ("io_uring_register", "io_uring does its work without passing the filter"),
];

/// When not allowed these answer ENOSYS, because programs that meet it use an older call.
pub const WITH_FALLBACK: [&str; 11] = [
    "openat2",
    "memfd_create",
    "memfd_secret",
    "fchmodat2",
    "rseq",
    "statx",
    "close_range",
    "faccessat2",
    "pidfd_open",
    "copy_file_range",
    "userfaultfd",
];

pub const GROUPS: [Group; 17] = [
    Group {
        name: "@basic",
        why: "What every program needs to start, to learn about itself and to end.",
        members: "arch_prctl capget execve execveat exit exit_group getcpu getegid geteuid getgid \
            getgroups getpgid getpgrp getpid getppid getrandom getresgid getresuid getrlimit \
            getrusage getsid gettid getuid personality prctl prlimit64 restart_syscall rseq \
            set_tid_address setrlimit sysinfo times umask uname uretprobe",
    },
    Group {
        name: "@memory",
        why: "Managing the process's own memory.",
        members: "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore \
            mlock mlock2 mlockall mmap mprotect mremap mseal msync munlock munlockall munmap \
            pkey_alloc pkey_free pkey_mprotect set_mempolicy",
    },
    Group {
        name: "@io",
        why: "Using descriptors that are already open. Requests that type into a terminal are refused.",
        members: "close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync \
            flock fsync ftruncate ioctl lseek pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev \
            pwritev2 read readahead readv sendfile splice sync sync_file_range syncfs tee vmsplice \
            write writev",
    },
    Group {
        name: "@files",
        why: "Naming files. The mounts and Landlock decide which.",
        members: "access chdir chmod chown creat faccessat faccessat2 fchdir fchmod fchmodat fchmodat2 \
            fchown fchownat fgetxattr flistxattr fremovexattr fsetxattr fstat fstatfs futimesat \
            getcwd getdents getdents64 getxattr getxattrat lchown lgetxattr link linkat listxattr \
            listxattrat llistxattr lremovexattr lsetxattr lstat mkdir mkdirat mknod mknodat \
            newfstatat open openat readlink readlinkat removexattr removexattrat rename renameat \
            renameat2 rmdir setxattr setxattrat stat statfs statx symlink symlinkat truncate unlink \
            unlinkat utime utimensat utimes",
    },
    Group {
        name: "@events",
        why: "Waiting for descriptors, files and asynchronous reads.",
        members: "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd \
            eventfd2 inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel \
            io_destroy io_getevents io_pgetevents io_setup io_submit poll ppoll pselect6 select",
    },
    Group {
        name: "@time",
        why: "Reading clocks, sleeping and timers. None sets a clock.",
        members: "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep \
            setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime \
            timerfd_create timerfd_gettime timerfd_settime",
    },
    Group {
        name: "@signals",
        why: "Sending and handling signals. No process outside the sandbox has a pid here.",
        members: "kill pause pidfd_open pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask \
            rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack \
            signalfd signalfd4 tgkill tkill",
    },
    Group {
        name: "@threads",
        why: "Starting, synchronising and scheduling threads. No flag that makes a namespace passes.",
        members: "clone:thread futex futex_requeue futex_wait futex_waitv futex_wake getpriority \
            ioprio_get ioprio_set sched_get_priority_max sched_get_priority_min sched_getaffinity \
            sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity \
            sched_setattr sched_setparam sched_setscheduler sched_yield set_robust_list setpriority \
            unshare",
    },
    Group { name: "@process", why: "Starting new processes.", members: "clone:process fork vfork" },
    Group {
        name: "@jobs",
        why: "Waiting for children, and grouping them as a shell does.",
        members: "setpgid setsid wait4 waitid",
    },
    Group {
        name: "@identity",
        why: "Programs set their ids as a precaution. Only the user's own exist here.",
        members: "capset setfsgid setfsuid setgid setgroups setregid setresgid setresuid setreuid setuid",
    },
    Group {
        name: "@sockets",
        why: "TCP, UDP, socket pairs and the list of interfaces, all in the sandbox's own network.",
        members: "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom \
            recvmmsg recvmsg sendmmsg sendmsg sendto setsockopt shutdown socket socketpair",
    },
    Group {
        name: "@ipc",
        why: "Shared memory, semaphores and queues, in the sandbox's own IPC namespace.",
        members: "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget \
            msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget",
    },
    Group {
        name: "@self-restrict",
        why: "A program can confine itself further, and never less.",
        members: "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp",
    },
    Group {
        name: "@debug",
        why: "Debuggers and sanitizers inspect other processes of the sandbox.",
        members: "get_robust_list kcmp pidfd_getfd process_vm_readv process_vm_writev ptrace",
    },
    Group {
        name: "@unix-sockets",
        why: "Named Unix sockets below Landlock ABI 9, where this opens every host socket under a grant.",
        members: "socket:unix",
    },
    Group {
        name: "@setid",
        why: "Setuid and setgid modes, which outlive the sandbox, and a call whose mode cannot be seen.",
        members: "chmod:setid openat2",
    },
];
