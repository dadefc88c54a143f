package testlab_test

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func TestFramesAreWellFormed(t *testing.T) {
	a, b := testlab.NewEndpoint("a", 1), testlab.NewEndpoint("b", 2)
	a6, b6 := a.At(netip.MustParseAddr("2001:db8::1")), b.At(netip.MustParseAddr("2001:db8::2"))
	for name, frame := range map[string][]byte{
		"TCP": testlab.TCP(a, b, 80), "UDP over IPv6": testlab.UDP(a6, b6, 9), "ARP": testlab.ARP(a, b.IP),
		"ping": testlab.Ping(a, b), "ping over IPv6": testlab.Ping(a6, b6),
		"advertisement": testlab.Advertisement(a6, testlab.AllNodes, a6.IP, 0),
	} {
		if failure := testlab.Decode(frame).ErrorLayer(); failure != nil {
			t.Errorf("%s: %v", name, failure.Error())
		}
		tagged := testlab.Tagged(frame, 4095)
		if want := slices.Concat(frame[:12], []byte{0x81, 0, 0x0f, 0xff}, frame[12:]); !bytes.Equal(tagged, want) {
			t.Errorf("%s with a tag is %x, want %x", name, tagged, want)
		}
		if testlab.VLANOf(frame) != 0 || testlab.VLANOf(tagged) != 4095 || testlab.Find([][]byte{tagged}, frame) == nil {
			t.Errorf("%s: the tag or the mark is misread", name)
		}
	}
}
