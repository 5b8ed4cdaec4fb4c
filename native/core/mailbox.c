/* Carries news of completion to an event loop, through a pipe that the loop watches: no thread
 * lies between, and one byte announces a whole batch. */
#include "core.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct gev_mailbox {
    gev_object object;
    int pipe[2]; /* Fixed. */
    gev_link messages;
    gev_job ringing;
    bool rung; /* A byte is in the pipe, or on its way there. */
};

static void destroy(gev_job *job) {
    gev_mailbox *mailbox = GEV_OWNER(job, gev_mailbox, object.end);
    close(mailbox->pipe[0]);
    close(mailbox->pipe[1]);
    gev_object_gone(&mailbox->object);
    free(mailbox);
}

gev_mailbox *gev_mailbox_new(void) {
    gev_mailbox *mailbox = gev_alloc(sizeof *mailbox);
    if (!mailbox) return NULL;
    if (pipe(mailbox->pipe)) {
        gev_fail(GEV_E_SYSTEM, "cannot make a pipe to wake the event loop: %s", strerror(errno));
        free(mailbox);
        return NULL;
    }
    for (int end = 0; end < 2; end++) {
        fcntl(mailbox->pipe[end], F_SETFD, FD_CLOEXEC);
        fcntl(mailbox->pipe[end], F_SETFL, O_NONBLOCK);
    }
    gev_object_init(&mailbox->object, GEV_KIND_SUBSCRIPTION, destroy);
    gev_list_init(&mailbox->messages);
    return mailbox;
}

int gev_mailbox_file(gev_mailbox *mailbox) { return mailbox->pipe[0]; }

static void ring(gev_job *job) {
    gev_mailbox *mailbox = GEV_OWNER(job, gev_mailbox, ringing);
    while (write(mailbox->pipe[1], "", 1) < 0 && errno == EINTR) {
    }
    gev_release(mailbox);
}

void gev_mailbox_post(gev_mailbox *mailbox, gev_message *message) {
    gev_list_append(&mailbox->messages, &message->link);
    if (mailbox->rung) return;
    mailbox->rung = true;
    gev_retain(mailbox);
    gev_defer(&mailbox->ringing, ring);
}

size_t gev_mailbox_take(gev_mailbox *mailbox, uint64_t *tokens, size_t most) {
    char byte;
    bool heard = read(mailbox->pipe[0], &byte, 1) == 1;
    size_t count = 0;
    gev_lock();
    if (heard) mailbox->rung = false;
    for (gev_link *link; count < most && (link = gev_list_pop(&mailbox->messages));)
        tokens[count++] = GEV_OWNER(link, gev_message, link)->token;
    gev_unlock();
    return count;
}
