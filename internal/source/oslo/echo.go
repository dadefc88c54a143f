package oslo

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// echoTimeout is how long the broker may take to deliver a message that it has confirmed.
const echoTimeout = 10 * time.Second

// watchReplies finds out, after a call has had no answer, whether the broker is at fault. A node that has come
// back to its cluster may accept a consumer of a quorum queue, and never deliver to it.
func (s *session) watchReplies() {
	for {
		select {
		case <-s.unanswered:
		case <-s.ctx.Done():
			return
		}
		if s.repliesAreLost() {
			s.bus.queuesStuck.Store(true)
			s.fail(fmt.Errorf("the broker delivers nothing from queue %s", s.bus.replyQueue))
		}
	}
}

// repliesAreLost sends a reply to this session. It is false if the broker is only slow to take that.
func (s *session) repliesAreLost() bool {
	id := newID()
	msg, _ := publishing(id, reply{MsgID: id, UniqueID: id, Ending: true}) // It always encodes.
	answer := s.beginCall(id)
	defer s.endCall(id)
	if err := s.publish(s.ctx, "", s.bus.replyQueue, true, msg); err != nil {
		return errors.Is(err, ErrNoListener)
	}
	ctx, cancel := context.WithTimeout(s.ctx, echoTimeout)
	defer cancel()
	_, err := await(ctx, s, answer)
	return errors.Is(err, context.DeadlineExceeded)
}
