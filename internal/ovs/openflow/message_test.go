package openflow

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/l2agent/l2agent/internal/testlab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// unhex reads hexadecimal with spaces in it.
func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

const (
	ourHello       = "05000010 00000000 00010008 00000020"
	greeting       = "06000008 00000001  05060020 00000000 00000000000000ab 00000000 fe000000 00000000 00000000"
	inPort1        = "80000004 00000001"
	match1         = "0001000c" + inPort1 + "00000000"
	noMatch        = "00010004 00000000"
	goto9          = "00010008 09000000"
	anyIDs         = "ffffffff ffffffff ffffffff 00000000"
	flowEntry      = "0048 03 00 00000002 00000005 0007 0008 0009 0000 0000 0000 00000000000000c0 0000000000000004 0000000000000100" + match1 + goto9
	flowReply      = "05130058 00000001 0001 0000 00000000" + flowEntry
	eventTail      = "0008 0009 0007 00000000 00000000000000c0" + match1 + goto9
	monitorRequest = "05120028 00000002 0010 0000 00000000 00000001 ffffffff ffffffff 001e ff 00" + noMatch + "05140008 00000002"
	// An add, an abbreviation, a modification, a delete and an idle timeout.
	eventReply = "051300d8 00000000 0010 0000 00000000  0030 0001 03 00" + eventTail + "0008 0004 00000001  0030 0003 03 00" + eventTail +
		"0030 0002 03 02" + eventTail + "0030 0002 03 00" + eventTail
)

// peer plays the switch, for exact bytes and for faults that a real one does not show.
type peer struct {
	t *testing.T
	net.Conn
}

func (p peer) say(bytes string) {
	p.t.Helper()
	if _, err := p.Write(unhex(bytes)); err != nil {
		p.t.Fatal(err)
	}
}

func (p peer) expect(text string) {
	p.t.Helper()
	want := unhex(text)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(p, got); err != nil || !bytes.Equal(got, want) {
		p.t.Fatalf("got  %x (%v)\nwant %x", got, err, want)
	}
}

func start(do func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- do() }()
	return result
}

func connect(t *testing.T, h Handlers) (*Conn, peer) {
	ours, theirs := net.Pipe()
	_ = theirs.SetDeadline(time.Now().Add(30 * time.Second))
	p := peer{t, theirs}
	t.Cleanup(func() { _ = theirs.Close() })
	var c *Conn
	result := start(func() (err error) { c, err = Handshake(t.Context(), ours, h); return err })
	p.say(greeting)
	p.expect(ourHello + "05050008 00000000")
	if err := <-result; err != nil || c.DatapathID() != 0xab {
		t.Fatalf("handshake: %v", err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c, p
}

func TestRequestBytes(t *testing.T) {
	ctx := t.Context()
	add := FlowMod{Table: 3, Priority: 7, Cookie: 0xc0, CookieMask: 1, IdleTimeout: 8, HardTimeout: 9, Match: string(unhex(inPort1)), Instructions: string(unhex(goto9))}
	del := FlowMod{Command: Delete, Table: AllTables, Cookie: 0xc0, CookieMask: 0xf0, Instructions: add.Instructions}
	const addBody = "00000000000000c0 0000000000000000 03 00 0008 0009 0007" + anyIDs + match1 + goto9
	const delBody = "00000000000000c0 00000000000000f0 ff 03 0000 0000 0000" + anyIDs + noMatch
	flush := func(protocols ...string) (messages string) {
		for _, protocol := range protocols {
			for _, end := range []string{"0000", "0001"} {
				messages += "05040040 00000001 00002320 00000020" + protocol + "00000000000000 0000 0020 00000000" + end +
					"0014 00000000000000000000ffffc0000201 00000000  0002 0006 0105 0000"
			}
		}
		return messages
	}
	for name, tc := range map[string]struct {
		call   func(*Conn) error
		script []string // what we send and what the switch answers, in turn
	}{
		"ping": {func(c *Conn) error { return c.Ping(ctx) }, []string{"05140008 00000001", "05150008 00000001"}},
		"one mod": {func(c *Conn) error { return c.Commit(ctx, []FlowMod{add}) },
			[]string{"050e0048 00000002" + addBody + "05140008 00000003", "05150008 00000003"}},
		"strict delete": {func(c *Conn) error { return c.Commit(ctx, []FlowMod{{Command: DeleteStrict, Priority: 7}}) },
			[]string{"050e0038 00000002 0000000000000000 0000000000000000 00 04 0000 0000 0007" + anyIDs + noMatch + "05140008 00000003", "05150008 00000003"}},
		"bundle": {func(c *Conn) error { return c.Commit(ctx, []FlowMod{del, add}) }, []string{
			"05210010 00000001 00000001 0000 0003  05220048 00000002 00000001 0000 0003 050e0038 00000002" + delBody +
				"05220058 00000003 00000001 0000 0003 050e0048 00000003" + addBody + "05140008 00000004", "05150008 00000004",
			"05210010 00000001 00000001 0004 0003  05140008 00000004", "05150008 00000004"}},
		"monitor": {func(c *Conn) error { return c.Monitor(ctx) },
			[]string{"05140008 00000001", "05150008 00000001", monitorRequest, "05130010 00000002 0010 0000 00000000  05150008 00000002"}},
		"flush zone": {func(c *Conn) error { return c.FlushZone(ctx, 0x105) },
			[]string{"05040018 00000001 00002320 0000001d 000000000000 0105  05140008 00000001", "05150008 00000001"}},
		"flush address": {func(c *Conn) error { return c.FlushConnections(ctx, 0x105, netip.MustParseAddr("192.0.2.1")) },
			[]string{flush("06", "11", "84") + "05140008 00000001", "05150008 00000001"}},
	} {
		t.Run(name, func(t *testing.T) {
			c, p := connect(t, Handlers{})
			result := start(func() error { return tc.call(c) })
			for i := 0; i < len(tc.script); i += 2 {
				p.expect(tc.script[i])
				p.say(tc.script[i+1])
			}
			if err := <-result; err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestReplyBytes(t *testing.T) {
	want := Flow{Table: 3, Priority: 7, Cookie: 0xc0, IdleTimeout: 8, HardTimeout: 9, Match: unhex(inPort1), Instructions: unhex(goto9)}
	var kinds []EventKind
	c, p := connect(t, Handlers{FlowEvent: func(e FlowEvent) {
		kinds = append(kinds, e.Kind)
		if diff := cmp.Diff(want, e.Flow); diff != "" {
			t.Error(diff)
		}
	}})
	counted, n := want, 0
	counted.Packets, counted.Bytes, counted.Duration = 4, 256, 2*time.Second+5
	result := start(func() error {
		return c.Dump(t.Context(), Filter{OneTable: true, Table: 3, Cookie: 0xc0, CookieMask: 0xf0}, func(f Flow) {
			n++
			if diff := cmp.Diff(counted, f); diff != "" {
				t.Error(diff)
			}
		})
	})
	p.expect("05120038 00000001 0001 0000 00000000 03 000000 ffffffff ffffffff 00000000 00000000000000c0 00000000000000f0" + noMatch)
	p.say("05130058 00000001 0001 0001 00000000" + flowEntry + eventReply + flowReply)
	if err := <-result; err != nil || n != 2 || !cmp.Equal(kinds, []EventKind{Added, Modified, Removed, Expired}) {
		t.Fatalf("%d flows, events %v: %v", n, kinds, err)
	}
}

func TestEchoIsAnswered(t *testing.T) {
	_, p := connect(t, Handlers{})
	p.say("0502000b 00000063 010203")
	p.expect("0503000b 00000063 010203")
}

func TestRefusedMonitorIsAnError(t *testing.T) {
	for answer, unsupported := range map[string]bool{"0501000c 00000002 0001 0002": true, "0101000c 12345678 b0c2 0000": false} {
		c, p := connect(t, Handlers{})
		result := start(func() error { return c.Monitor(t.Context()) })
		p.expect("05140008 00000001")
		p.say("05150008 00000001")
		p.expect(monitorRequest)
		p.say(answer + "05150008 00000002")
		if err := <-result; err == nil || errors.Is(err, ErrUnsupported) != unsupported {
			t.Errorf("%s: got %v", answer, err)
		}
	}
}

func TestExpiredBundleIsDiscarded(t *testing.T) {
	c, p := connect(t, Handlers{})
	result := start(func() error { return c.Commit(t.Context(), make([]FlowMod, 2)) })
	if _, err := io.ReadFull(p, make([]byte, 16+2*72+8)); err != nil {
		t.Fatal(err)
	}
	p.say("0501000c 00000001 0011 000e  05150008 00000004")
	p.expect("05210010 00000001 00000001 0006 0003")
	err := <-result
	if _, blamed := errors.AsType[*RejectedError](err); blamed || err == nil || !strings.Contains(err.Error(), "timed out") {
		t.Fatalf("got %v, want a timeout that blames no flow", err)
	}
}

func TestFaultsEndTheConnection(t *testing.T) {
	for said, want := range map[string]string{
		"05150004 00000001":                                    "bad header",
		"04150008 00000001":                                    "bad version",
		"05010008 00000001":                                    "bad error",
		"0101000c 00000000 0001 0006":                          "unnamed request: bad request: wrong length",
		"0513000c 00000001 00010000":                           "bad multipart header",
		"05130018 00000000 00100000 00000000 0000000100000000": "bad flow event",
		"05130018 00000000 00100000 00000000 0008000100000000": "bad flow event",
		"05130058 00000001":                                    "hung up",
	} {
		c, p := connect(t, Handlers{FlowEvent: func(FlowEvent) {}})
		result := start(func() error { return c.Ping(t.Context()) })
		p.expect("05140008 00000001")
		p.say(said)
		_ = p.Close()
		if err := <-result; !errors.Is(err, ErrClosed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", said, err, want)
		}
	}
}

func TestRefusedBeforeSending(t *testing.T) {
	c, _ := connect(t, Handlers{}) // the peer never reads, so a call that sent would not return
	err := c.Commit(t.Context(), []FlowMod{{}, {Command: 9}, {Instructions: strings.Repeat("\x00", maxMessage)}})
	if r, ok := errors.AsType[*RejectedError](err); !ok || len(r.Rejections) != 2 || r.Rejections[0].Index != 1 {
		t.Errorf("got %v, want mods 1 and 2 refused", err)
	}
	for _, addr := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.IPv6Unspecified(), netip.MustParseAddr("::%a")} {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := c.FlushConnections(ctx, 1, addr); err == nil || errors.Is(err, context.Canceled) {
			t.Errorf("flush of %s: got %v, want a refusal", addr, err)
		}
	}
}

func TestLegacyNoVLANBytes(t *testing.T) {
	for match, want := range map[string]string{
		inPort1 + "80000c02 0000 80000a02 0800": inPort1 + "00000802 0000 80000a02 0800",
		"80000c02 1005":                         "",
		"80000606 80000c020000":                 "", // an address that looks like the field
		"80000c02 00":                           "",
		"":                                      "",
	} {
		if got, ok := LegacyNoVLAN(string(unhex(match))); got != string(unhex(want)) || ok != (want != "") {
			t.Errorf("%s: got %x, %t", match, got, ok)
		}
	}
}

// replay is a socket from which only fixed bytes come.
type replay struct {
	net.Conn
	in io.Reader
}

func (r replay) Read(b []byte) (int, error) { return r.in.Read(b) }

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{flowReply, eventReply, "0502000b 00000063 010203", "05010010 00000001 ffff 0001 00002320", "05150008 00000001"} {
		f.Add(unhex(greeting + seed))
	}
	f.Add(unhex(ourHello))
	f.Fuzz(func(t *testing.T, data []byte) {
		testlab.BoundAllocations(t, len(data))
		total := 0
		each := func(f Flow) {
			total += 8 + len(f.Match) + len(f.Instructions)
			if legacy, ok := LegacyNoVLAN(string(f.Match)); ok && len(legacy) != len(f.Match) {
				t.Errorf("%x became %x", f.Match, legacy)
			}
		}
		c := &Conn{socket: replay{in: bytes.NewReader(data)}, handlers: Handlers{FlowEvent: func(e FlowEvent) { each(e.Flow) }}}
		op := c.begin(1, each)
		if err := c.read(make(chan struct{})); err == nil || total > len(data) {
			t.Errorf("%d bytes of flows from %d, and then %v", total, len(data), err)
		}
		for _, r := range op.refusals {
			if r.err.Error() == "" {
				t.Errorf("%#v has no text", r.err)
			}
		}
	})
}
