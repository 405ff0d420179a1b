//! New processes that share this one's memory. Copying the page tables for a fork, and faulting
//! the pages in again, costs more than most of runbw's steps.

use std::arch::asm;
use std::ffi::{CString, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result};
use rustix::process::{self, Pid, Signal};

use super::check;
use super::process::{Strings, exit};

const STACK_WORDS: usize = (96 << 10) / size_of::<u128>();

/// Runs `child`, which is to exec, while this thread waits. If it returns, so does what it
/// returned; the child has then exited, and is still to be reaped.
pub fn vfork<T>(child: impl FnOnce() -> T) -> Result<(Pid, Option<T>)> {
    extern "C" fn run(work: *mut c_void) -> c_int {
        // SAFETY: it points to `work` below, whose thread does not run meanwhile.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        exit(1)
    }
    let (mut child, mut returned) = (Some(child), None);
    let mut work: &mut dyn FnMut() = &mut || returned = child.take().map(|child| child());
    let mut stack = Vec::<u128>::with_capacity(STACK_WORDS);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and stands in for this thread until it execs or
    // exits. What it owns at its exec is leaked.
    let pid = check(unsafe { libc::clone(run, top, flags, (&raw mut work).cast()) })?;
    Ok((Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?, returned))
}

/// A child in a new user namespace that does nothing until it is killed, or this thread is gone.
pub fn idle_in_new_user_namespace() -> Result<Pid> {
    extern "C" fn idle(parent: *mut c_void) -> c_int {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        while Pid::as_raw(process::getppid()) as usize == parent.addr() {
            rustix::event::pause();
        }
        0
    }
    let parent = ptr::without_provenance_mut(process::getpid().as_raw_pid() as usize);
    // SAFETY: the child touches no memory but its own stack: rustix calls the kernel directly.
    unsafe { start_beside(idle, parent, libc::CLONE_FILES | libc::CLONE_NEWUSER) }
}

/// A child that waits until this process, which `own` names, is dead, and then runs this program
/// with `args`. `own` must stay open while the child lives.
pub fn exec_again_after(own: BorrowedFd, args: Vec<CString>) -> Result<Pid> {
    struct Watch<'a>(BorrowedFd<'a>, Strings<'a>);
    extern "C" fn watch(watch: *mut c_void) -> c_int {
        // SAFETY: it points to the leaked `Watch` below, which nothing changes.
        let Watch(parent, args) = unsafe { &*watch.cast::<Watch>() };
        super::signal::block_all();
        while poll(&mut [PollFd::new(parent, PollFlags::IN)], None) != Ok(1) {}
        // SAFETY: the arguments end in a null pointer.
        unsafe { libc::execv(c"/proc/self/exe".as_ptr(), args.as_ptr()) }
    }
    let given = Box::into_raw(Box::new(Watch(own, Strings::from(&*args.leak()))));
    // SAFETY: while this process lives, the child writes to no memory but its own stack. After,
    // it relies on none that could have been left half changed, as the heap's may be.
    unsafe { start_beside(watch, given.cast(), libc::CLONE_FILES) }
}

/// # Safety
///
/// `work` runs beside this thread, with the same memory and thread-local data.
pub(super) unsafe fn start_beside(
    work: extern "C" fn(*mut c_void) -> c_int,
    argument: *mut c_void,
    flags: c_int,
) -> Result<Pid> {
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_WORDS / 8));
    let flags = flags | libc::CLONE_VM | libc::SIGCHLD;
    // SAFETY: the stack is the child's for good. The rest is the caller's promise.
    let pid = unsafe { libc::clone(work, stack.as_mut_ptr_range().end.cast(), flags, argument) };
    Pid::from_raw(check(pid)? as i32).ok_or(Errno::SRCH)
}

/// Goes on as a new child of this process's parent, born in `cgroup` if one is given, and in the
/// namespaces that are set for children. The old process exits, so with `keep_memory` no page
/// need be copied. For a process with one thread.
pub fn be_reborn(cgroup: Option<BorrowedFd>, keep_memory: bool) -> Result<()> {
    const INTO_CGROUP: u64 = 1 << 33;
    let flags = (libc::CLONE_PARENT | if keep_memory { libc::CLONE_VM } else { 0 }) as u64;
    let Some(cgroup) = cgroup else { return clone_and_exit(libc::SYS_clone, flags as usize, 0) };
    // `clone_args`, of which only the first and last fields are set.
    let args = [flags | INTO_CGROUP, 0, 0, 0, 0, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
    clone_and_exit(libc::SYS_clone3, args.as_ptr().expose_provenance(), size_of_val(&args))
}

/// In assembly, since the new process takes over the stack, which the old must not touch again.
fn clone_and_exit(call: i64, first: usize, second: usize) -> Result<()> {
    let returned: i64;
    // SAFETY: one process leaves the block, with the memory and registers that entered it: the new
    // one, or the old if the call failed. The kernel reads only what the caller passed.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jle 2f", "mov eax, {exit}", "xor edi, edi", "syscall", "2:",
            exit = const libc::SYS_exit,
            inout("rax") call => returned, in("rdi") first, in("rsi") second,
            out("rcx") _, out("r11") _, options(nostack),
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "svc 0", "cmp x0, 0", "b.le 2f", "mov x8, {exit}", "mov x0, 0", "svc 0", "2:",
            exit = const libc::SYS_exit,
            in("x8") call, inout("x0") first as i64 => returned, in("x1") second, options(nostack),
        );
    }
    if returned == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(-returned as i32)) }
}
