package flowmgr_test

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/testlab"
)

// slowLane holds back its commit until it is released.
type slowLane struct {
	net.Conn
	release <-chan struct{}
}

func (l slowLane) Write(b []byte) (int, error) {
	const bundleControl, commit = 33, 4
	if b[1] == bundleControl && b[13] == commit {
		<-l.release
	}
	return l.Conn.Write(b)
}

func TestNoPacketMeetsHalfOfSpreadWrite(t *testing.T) {
	const filtered, allowed = 0xaa, 0xbb
	frame := func(source byte) []byte {
		return slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, source, 0x88, 0xb5}, make([]byte, 46))
	}
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0", "fail_mode=secure")
	sw.Plug("br0", "in", "in", "02:00:00:00:00:02", "ofport_request=1")
	sw.Plug("br0", "out", "out", "02:00:00:00:00:01", "ofport_request=2")

	release := make(chan struct{})
	var dials atomic.Int32
	dialLane := func(ctx context.Context) (*openflow.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, "unix", sw.MgmtSocket("br0"))
		if err != nil {
			return nil, err
		}
		if dials.Add(1) == 1 {
			socket = slowLane{socket, release}
		}
		return openflow.Handshake(ctx, socket, openflow.Handlers{})
	}
	log, _ := logtest.NewNullLogger()
	r := &rig{T: t, br: flowmgr.New(flowmgr.Options{
		Name: "br0", Owners: []*flowmgr.Owner{core}, RequestTimeout: requestTimeout, Log: logrus.NewEntry(log),
		Dial: func(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) {
			return openflow.Dial(ctx, sw.MgmtSocket("br0"), h)
		},
		Lanes: &flowmgr.Lanes{Dial: dialLane, Ports: func() int { return manyPorts }, Unused: func() bool { return true }},
	})}
	go r.br.Run(t.Context())
	r.commit(func(c *flowmgr.Change) { c.EnableWrites(nil) })
	r.set(core, cookie.Scope{}, linkEntry)
	r.commit(func(c *flowmgr.Change) { c.CoreSynced() })

	// Whichever lane is held back, the others have flows that deliver.
	c := r.change(core, port1, append(numbered(large, "output:2"), "table=9,priority=9999,dl_src=02:00:00:00:00:aa,actions=drop")...)
	r.br.Submit(c)
	testlab.Eventually(t, "some lanes to commit", func() bool { return testlab.CountLines(sw.Flows("br0"), "output:2") > 0 })
	sw.Send("in", frame(filtered))
	sw.Send("in", frame(allowed))
	expect(r, "frames delivered halfway", len(sw.Received("out")), 0)

	close(release)
	r.must(c.Wait(t.Context()))
	sw.Send("in", frame(filtered))
	sw.Send("in", frame(allowed))
	expect(r, "frames delivered", sw.Received("out"), [][]byte{frame(allowed)})
	r.must(r.br.Audit(t.Context()))
	expect(r, "drift", r.br.Counters().Drift, 0)
}
