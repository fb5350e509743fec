/* A small HTTP server on port 8080. A request's path says how to answer, and SERVER picks a way to misbehave. */
#include <dlfcn.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int is(const char *way) { return getenv("SERVER") && !strcmp(getenv("SERVER"), way); }
static void leave(int signal) { _exit(0); }
static void note(int signal) {}

static double now(void) {
    struct timespec it;
    return clock_gettime(CLOCK_MONOTONIC, &it), it.tv_sec + it.tv_nsec / 1e9;
}

static int work(double seconds) {
    for (double end = now() + seconds; now() < end;) continue;
    return 0;
}

static void launch(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver) ((int (*)())dlsym(driver, "cuGraphLaunch"))(0, 0);
}

static void answer(int client, int status, const char *text) {
    dprintf(client, "HTTP/1.1 %d X\r\nContent-Length: %zu\r\n\r\n%s", status, strlen(text), text);
}

/* Reads the head and the body, and returns the body. */
static char *receive(int client, char *request, size_t size) {
    for (size_t length = 0;;) {
        ssize_t more = read(client, request + length, size - 1 - length);
        if (more <= 0) return NULL;
        request[length += more] = 0;
        char *body = strstr(request, "\r\n\r\n"), *said = strstr(request, "content-length: ");
        if (body && strlen(body + 4) >= (said ? atoi(said + 16) : 0)) return body + 4;
    }
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "--health")) return access("/ready", F_OK) != 0;
    if (count > 1 && strcmp(words[1], "--serve")) return fputs("usage: server [--serve]\n", stderr), 2;
    if (is("late-no-module")) work(1);
    if (is("no-module") || is("late-no-module")) return fputs("ModuleNotFoundError: No module named 'fastapi'\n", stderr), 1;
    if (!is("no-handler")) signal(SIGTERM, is("stubborn") ? note : leave);
    signal(SIGPIPE, SIG_IGN);
    launch();
    while (is("deaf")) pause();
    if (is("warming") && !fork()) {
        for (int n = 0; n < 100; n++) launch(), n == 50 ? work(0.6) : usleep(10000);
        _exit(0);
    }
    if (is("ticking") && !fork())
        for (;;) launch(), usleep(600000);
    if (is("helped") && !fork()) execve("/bin/sleep", (char *[]){"sleep", "0", NULL}, (char *[]){NULL});
    if (is("helped")) wait(NULL);
    if (is("two-ports")) listen(socket(AF_INET, SOCK_STREAM, 0), 8), sleep(1);
    int listener = socket(AF_INET, SOCK_STREAM, 0), loading = 2;
    struct sockaddr_in address = {AF_INET, htons(getenv("PORT") ? atoi(getenv("PORT")) : 8080)};
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8)) return perror("bind"), 1;
    if (is("prefork") && !fork()) execve("/server", (char *[]){"server", NULL}, (char *[]){"SERVER=late-no-module", NULL});
    if (is("prefork")) return wait(NULL), 3;
    if (is("late-warming")) sleep(1), launch();
    if (is("slow")) sleep(1), fclose(fopen("/ready", "w"));
    static char request[1 << 16];
    for (;;) {
        int client = accept(listener, NULL, NULL);
        char *body = client < 0 ? NULL : receive(client, request, sizeof request), *path = strchr(request, '/');
#define AT(name) (body && !strncmp(path, name " ", sizeof name))
        if (AT("/health")) answer(client, loading-- > 0 ? 503 : 200, "");
        if (AT("/echo")) is("on-cpu") || is("warming") || is("late-warming") || is("helped") ? (void)0 : launch(), answer(client, loading > 0 && is("strict") ? 503 : 200, body);
        if (AT("/think")) sleep(2), answer(client, 200, "");
        if (AT("/queue")) answer(client, 200, ""), usleep(100000), launch();
        if (AT("/head")) answer(client, 200, request);
        if (AT("/absent")) answer(client, 404, "no such page");
        if (AT("/grumble")) fputs("Traceback (most recent call last):\n", stderr), answer(client, 200, "");
        if (AT("/crash")) fputs("CUDA error: an illegal memory access was encountered\n", stderr), abort();
        if (AT("/last")) answer(client, 200, ""), close(client), usleep(200000), exit(1);
        if (AT("/stream"))
            dprintf(client, "HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"
                            "11\r\ndata: {\"t\":\"a\"}\n\n\r\n11\r\ndata: {\"t\":\"b\"}\n\n\r\n0\r\n\r\n");
        if (AT("/endless") || AT("/flood")) {
            static char block[1 << 16];
            dprintf(client, "HTTP/1.1 200 X\r\n\r\n");
            while (write(client, block, AT("/flood") ? sizeof block : 1) > 0) usleep(AT("/flood") ? 0 : 50000);
        }
        close(client);
    }
}
