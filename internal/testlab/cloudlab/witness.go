package cloudlab

import (
	"github.com/l2agent/l2agent/internal/testlab"
)

// AwaitFrom has a guest send frames until one arrives, and returns that as it arrived. Each frame must be a new one.
func (c *Capture) AwaitFrom(sender *Guest, what string, frame func() []byte) (got []byte) {
	t := sender.Host.lab.t
	t.Helper()
	var sent [][]byte
	send := sender.Link().Sender()
	testlab.Within(t, 2*testlab.Patience, what, func() bool {
		arrived := c.Frames()
		for _, one := range sent {
			got = testlab.Find(arrived, one)
			if got != nil {
				return true
			}
		}
		sent = append(sent, frame())
		send(sent[len(sent)-1])
		return false
	})
	return got
}

// Copies counts the frames so far that are copies of one, whatever their headers.
func (c *Capture) Copies(sent []byte) int {
	return len(c.Matching(func(frame []byte) bool { return testlab.Find([][]byte{frame}, sent) != nil }))
}
