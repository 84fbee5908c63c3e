/* An engine for the Action's tests to build: it streams eight words, one every STEP_MS, on the port that it is given. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pace.h"

static const char *WORDS[] = {"The", " tide", " turns", " a", " wheel", " twice", " each", " day."};

static void stream(int client) {
    dprintf(client, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n");
    for (int i = 0; i < 8; i++) {
        usleep(STEP_MS * 1000);
        dprintf(client, "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"%s\"}}]}\n\n", WORDS[i]);
    }
    dprintf(client, "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"length\"}],"
                    "\"usage\":{\"prompt_tokens\":50,\"completion_tokens\":8}}\n\ndata: [DONE]\n\n");
}

static void answer(int client) {
    FILE *request = fdopen(client, "r");
    char first[1024] = "", header[1024];
    long length = 0;
    if (fgets(first, sizeof first, request)) {
        while (fgets(header, sizeof header, request) && header[0] != '\r')
            if (!strncasecmp(header, "content-length:", 15)) length = atol(header + 15);
        while (length-- > 0 && fgetc(request) != EOF) {}
    }
    if (strstr(first, "/v1/chat/completions "))
        stream(client);
    else if (strstr(first, "/v1/models "))
        dprintf(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{\"data\":[{\"id\":\"tide\"}]}");
    else
        dprintf(client, "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n");
    fclose(request);
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(arguments[1]))};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) return 1;
    signal(SIGPIPE, SIG_IGN);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0;) answer(client);
    return 1;
}
