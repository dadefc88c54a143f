package drops

import (
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzReadPacket(f *testing.F) {
	frame := testlab.TCP(testlab.NewEndpoint("a", 1), testlab.NewEndpoint("b", 2), 22)
	for n := range len(frame) + 1 {
		f.Add(frame[:n])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		testlab.BoundAllocations(t, len(frame))
		if text := readPacket(frame).String(); len(text) > 200 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("got %q", text)
		}
	})
}
