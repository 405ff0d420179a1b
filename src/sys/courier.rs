//! The courier: a program of its own, which build.rs compiles and `bwrap::courier` describes.
//!
//! It has no libc, whose start takes longer than all of its work, and acts on some variables.
#![no_std]
#![no_main]
// No call of `strlen` may take the place of a loop.
#![no_builtins]

use core::arch::{asm, naked_asm};

const CHANNEL: usize = 0;
const PROCFS: usize = 6;

/// `cmsghdr`, with two descriptors.
#[repr(C)]
struct Rights {
    length: usize,
    level: i32,
    kind: i32,
    fds: [i32; 2],
}

/// Sends one message of a `Channel`: the environment, with the mount namespace and its root.
fn deliver(environment: &[u8]) -> Option<()> {
    const PR_SET_DUMPABLE: usize = 4;
    const SOL_SOCKET: i32 = 1;
    const SCM_RIGHTS: i32 = 1;
    // A dump would hold the environment.
    call(Call::Prctl, [PR_SET_DUMPABLE, 0, 0])?;

    let open = |path: *const _| call(Call::OpenAt, [PROCFS, path as usize, 0]).map(|fd| fd as i32);
    let fds = [open(c"self/ns/mnt".as_ptr())?, open(c"/".as_ptr())?];
    let rights = Rights { length: size_of::<Rights>(), level: SOL_SOCKET, kind: SCM_RIGHTS, fds };
    let length = environment.len() as u32;
    let iovec = [&raw const length as usize, size_of_val(&length)];
    let msghdr = [0, 0, &raw const iovec as usize, 1, &raw const rights as usize, rights.length, 0];
    call(Call::SendMsg, [CHANNEL, &raw const msghdr as usize, 0])?;

    let mut rest = environment;
    while !rest.is_empty() {
        rest = rest.get(call(Call::Write, [CHANNEL, rest.as_ptr() as usize, rest.len()])?..)?;
    }
    Some(())
}

/// `stack` holds `argc`, the arguments, a null, the variables and a null.
extern "C" fn main(stack: *const *const u8) -> ! {
    // SAFETY: the kernel lays the stack out so, and the variables' strings end to end.
    let environment = unsafe {
        let first = stack.add((*stack).addr() + 2);
        let (mut next, mut length) = (first, 0);
        while !(*next).is_null() {
            next = next.add(usize::from(*(*first).add(length) == 0));
            length += 1;
        }
        // Never null: bwrap sets `PWD`.
        core::slice::from_raw_parts(*first, length)
    };
    // After a failure, the other end has left, or reports that nothing came.
    deliver(environment);
    exit()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit()
}

fn exit() -> ! {
    loop {
        call(Call::Exit, [0; 3]);
    }
}

#[cfg(target_arch = "x86_64")]
enum Call {
    Write = 1,
    SendMsg = 46,
    Exit = 60,
    Prctl = 157,
    OpenAt = 257,
}

#[cfg(target_arch = "aarch64")]
enum Call {
    OpenAt = 56,
    Write = 64,
    Exit = 93,
    Prctl = 167,
    SendMsg = 211,
}

fn call(number: Call, [first, second, third]: [usize; 3]) -> Option<usize> {
    let returned: isize;
    // SAFETY: none of these calls writes to memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall", inout("rax") number as isize => returned,
            in("rdi") first, in("rsi") second, in("rdx") third, out("rcx") _, out("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0", in("x8") number as usize,
            inout("x0") first as isize => returned, in("x1") second, in("x2") third,
        );
    }
    returned.try_into().ok()
}

// SAFETY: the only symbol of this name, and it passes `main` the stack that the kernel made.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rdi, rsp", "call {}", sym main);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, sp", "bl {}", sym main);
}
