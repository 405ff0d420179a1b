// The least that any runtime on top of bubblewrap must do. floor.rs says what it leaves out.
//
// floor CLONE_FLAGS COURIER [KIND SOURCE TARGET]... -- BWRAP [ARGUMENT]...
#define _GNU_SOURCE
#include <fcntl.h>
#include <ftw.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ({ long result = (call); if (result < 0) { perror(#call); _exit(1); } result; })
#define EACH(it, name) for (struct step *it = steps; it < end; it++) if (!strcmp(it->kind, name))

static struct step { char *kind, *source, *target; } *steps, *end;
static int flags, courier[2], arguments[2], go[2], mounts[100];

static void put(const char *path, const char *text) {
    int file = MUST(open(path, O_WRONLY));
    MUST(write(file, text, strlen(text)));
    close(file);
}

static int new_mount(struct step *step) {
    int context = MUST(fsopen(step->source, 0));
    if (!strcmp(step->source, "overlay")) {
        EACH(option, "option") MUST(fsconfig(context, FSCONFIG_SET_STRING, option->source, option->target, 0));
        MUST(fsconfig(context, FSCONFIG_SET_FLAG, "volatile", NULL, 0));
        MUST(fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0));
    }
    MUST(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
    return MUST(fsmount(context, 0, 0));
}

static int enter_scaffold(void) {
    char length[4], control[64];
    struct iovec data = {length, sizeof length};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    MUST(recvmsg(courier[0], &message, 0) - 1);
    return setns(*(int *)CMSG_DATA(CMSG_FIRSTHDR(&message)), CLONE_NEWNS);
}

static int container(void *unused) {
    char byte;
    // Born before bwrap, it holds ends that must close.
    if (flags & CLONE_NEWUSER) close(arguments[1]), close(courier[1]);
    MUST(unshare(flags & (CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)));
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    if (flags & CLONE_NEWNET) MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback));
    MUST(read(go[0], &byte, 1));
    EACH(step, "enter") put(step->target, "0");
    EACH(step, "new") mounts[step - steps] = new_mount(step);
    EACH(step, "host") mounts[step - steps] = MUST(open_tree(AT_FDCWD, step->source, OPEN_TREE_CLONE | AT_RECURSIVE));

    MUST(enter_scaffold());
    for (struct step *step = steps; step < end; step++) {
        int tree = mounts[step - steps];
        // A mask whose path does not exist is skipped.
        if (!strcmp(step->kind, "bind")) tree = open_tree(AT_FDCWD, step->source, OPEN_TREE_CLONE | AT_RECURSIVE);
        if (tree <= 0) continue;
        struct stat status;
        fstat(tree, &status);
        S_ISDIR(status.st_mode) ? mkdir(step->target, 0755) : mknod(step->target, S_IFREG, 0);
        MUST(move_mount(tree, "", AT_FDCWD, step->target, MOVE_MOUNT_F_EMPTY_PATH));
    }
    MUST(chdir("/root"));
    MUST(syscall(SYS_pivot_root, ".", "."));
    MUST(umount2(".", MNT_DETACH));
    return MUST(execle("/bin/echo", "echo", "ran", NULL, (char *[]){NULL}));
}

static void map_ids(int pid) {
    char path[64], number[16];
    sprintf(number, "%d", pid);
    EACH(step, "map") sprintf(path, "/proc/%d/%s", pid, step->target), put(path, step->source);
    int helpers = 0;
    EACH(step, "helper") {
        char *own = strtok(step->target, " "), *first = strtok(NULL, " ");
        helpers++;
        if (!vfork()) MUST(execl(step->source, "", number, "0", own, "1", "1", first, "65536", NULL));
    }
    while (helpers--) wait(NULL);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    // The kernel makes the overlay's own directory unreadable.
    if (kind != FTW_DNR) return remove(path);
    return chmod(path, 0700) || nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

int main(int count, char **words) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    int pid = 0, status;
    flags = atoi(words[1]);
    for (steps = end = (struct step *)(words + 3); strcmp(end->kind, "--"); end++) {}
    char **bwrap = &end->source;
    MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, courier));
    MUST(pipe2(go, O_CLOEXEC));
    MUST(pipe2(arguments, O_CLOEXEC));
    EACH(step, "scratch") MUST(mkdir(step->target, 0755));

    int born_with = CLONE_VM | SIGCHLD | (flags & CLONE_NEWPID);
    char user[64] = "/dev/null";
    if (flags & CLONE_NEWUSER) {
        pid = MUST(clone(container, stack + sizeof stack, born_with | CLONE_NEWUSER | CLONE_NEWNS, NULL));
        sprintf(user, "/proc/%d/ns/user", pid);
    }
    if (!vfork()) {
        dup2(courier[1], 0);
        dup2(arguments[0], 4);
        dup2(open(user, O_RDONLY), 3);
        dup2(open(words[2], O_RDONLY), 5);
        dup2(open("/proc", O_PATH), 6);
        MUST(execve(bwrap[0], bwrap, (char *[]){NULL}));
    }
    close(courier[1]);
    map_ids(pid);
    close(arguments[1]);
    if (!pid) pid = MUST(clone(container, stack + sizeof stack, born_with, NULL));
    EACH(step, "cgroup") MUST(mkdir(step->target, 0755));
    EACH(step, "write") put(step->target, step->source);
    MUST(write(go[1], "", 1));

    while (wait(&status) != pid) {}
    EACH(step, "cgroup") MUST(rmdir(step->target));
    EACH(step, "scratch") MUST(nftw(step->target, remove_one, 8, FTW_DEPTH | FTW_PHYS));
    while (wait(NULL) > 0) {}
    return status != 0;
}
