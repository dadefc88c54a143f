// Package openflow is an OpenFlow 1.4 connection to one Open vSwitch bridge.
// Matches and instructions pass through it as bytes.
//
// A Conn is safe for concurrent use. Each call ends when its context or the
// connection does; after a call that ended so, its outcome is unknown.
package openflow

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// Handlers receive what the switch sends unasked. They run in the connection's
// reader, so they must be quick and must not call the Conn.
type Handlers struct {
	// FlowEvent gets the changes that others make, once Monitor has been called.
	FlowEvent func(FlowEvent)
	// PacketIn gets packets, once ReceivePackets has been called.
	PacketIn func(PacketIn)
}

// Conn is a connection to a bridge.
type Conn struct {
	socket   net.Conn
	handlers Handlers
	datapath uint64

	// Only the writer touches the socket's sending side, and it takes whole
	// messages, so a caller that gives up never leaves half of one behind.
	// Neither channel is ever closed.
	requests  chan []byte
	droppable chan []byte // from senders that must not wait
	done      chan struct{}
	running   sync.WaitGroup

	monitorTurn chan struct{} // holds a value while Monitor runs
	monitoring  atomic.Bool
	readOnly    atomic.Bool

	mu      sync.Mutex
	err     error
	lastXID uint32
	calls   []*call
}

// call is one operation. It owns the transaction IDs first to last.
type call struct {
	first, last uint32
	// settled gets a value for each barrier reply, and at the end of a dump.
	settled chan struct{}

	mu       sync.Mutex // held while each runs
	each     func(Flow) // for a dump; nil once it has returned
	refusals []refusal
	objects  map[ObjectID]string
	ports    map[uint32]portDesc
	tlvMap   []TLVMapping
}

type refusal struct {
	xid uint32
	err *SwitchError
}

// Dial connects to a bridge's management socket.
func Dial(ctx context.Context, socketPath string, h Handlers) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", socketPath)
	if err != nil {
		return nil, fmt.Errorf("connect to the bridge: %w", err)
	}
	c, err := Handshake(ctx, socket, h)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", socketPath, err)
	}
	return c, nil
}

// Handshake starts OpenFlow on socket, whichever end opened it. It closes
// socket on failure. ctx bounds only the handshake.
func Handshake(ctx context.Context, socket net.Conn, h Handlers) (*Conn, error) {
	c := &Conn{
		socket: socket, handlers: h, monitorTurn: make(chan struct{}, 1),
		requests: make(chan []byte), droppable: make(chan []byte, 16), done: make(chan struct{}),
	}
	c.droppable <- hello()
	ready := make(chan struct{})
	c.running.Go(c.write)
	c.running.Go(func() { c.fail(c.read(ready)) })
	if err := c.wait(ctx, ready); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("OpenFlow handshake: %w", err)
	}
	return c, nil
}

// DatapathID returns the bridge's datapath ID.
func (c *Conn) DatapathID() uint64 { return c.datapath }

// OverTCP reports whether this is the bridge's one connection to its controller, and not one to its management socket.
func (c *Conn) OverTCP() bool { return c.socket.LocalAddr().Network() == "tcp" }

// Close ends the connection, and returns nil once no handler is running.
func (c *Conn) Close() error {
	c.fail(ErrClosed)
	c.running.Wait()
	return nil
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil. The error matches ErrClosed.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Ping returns once the switch has handled all that was sent before, and the
// events that it sent until then have been handled.
func (c *Conn) Ping(ctx context.Context) error {
	return c.request(ctx, func(uint32) []byte { return nil })
}

func (c *Conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.err = err
	if !errors.Is(err, ErrClosed) {
		c.err = fmt.Errorf("%w: %w", ErrClosed, err)
	}
	close(c.done)
	_ = c.socket.Close() // wakes the reader and the writer
}

func (c *Conn) write() {
	for {
		var b []byte
		select {
		case b = <-c.droppable:
		case b = <-c.requests:
		case <-c.done:
			return
		}
		if c.ReadOnly() {
			b = onlyReads(b)
			if len(b) == 0 {
				continue
			}
		}
		if _, err := c.socket.Write(b); err != nil {
			c.fail(err)
			return
		}
	}
}

// send hands b to the writer, which then owns it.
func (c *Conn) send(ctx context.Context, b []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c.requests <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return c.Err()
	}
}

// trySend sends b unless the switch has stopped reading. It suits messages
// whose loss the switch gets over: any traffic counts as the answer to an echo,
// and an abandoned bundle expires.
func (c *Conn) trySend(b []byte) {
	select {
	case c.droppable <- b:
	default:
	}
}

func (c *Conn) wait(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return c.Err()
	}
}

// begin registers a call with n transaction IDs, none of them 0.
func (c *Conn) begin(n uint32, each func(Flow)) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lastXID > math.MaxUint32-n {
		c.lastXID = 0
	}
	op := &call{first: c.lastXID + 1, last: c.lastXID + n, settled: make(chan struct{}, 1), each: each}
	c.lastXID = op.last
	c.calls = append(c.calls, op)
	return op
}

// end forgets op. Its late replies are then dropped.
func (c *Conn) end(op *call) {
	c.mu.Lock()
	c.calls = slices.DeleteFunc(c.calls, func(other *call) bool { return other == op })
	c.mu.Unlock()
	op.mu.Lock()
	op.each = nil
	op.mu.Unlock()
}

func (c *Conn) find(xid uint32) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, op := range c.calls {
		if op.first <= xid && xid <= op.last {
			return op
		}
	}
	return nil
}

func (op *call) settle() {
	select {
	case op.settled <- struct{}{}:
	default:
	}
}

// exchange sends b and a barrier, and returns what the switch has refused of op.
func (c *Conn) exchange(ctx context.Context, op *call, b []byte) ([]refusal, error) {
	if err := c.send(ctx, appendHeader(b, typeBarrierRequest, headerSize, op.last)); err != nil {
		return nil, err
	}
	if err := c.wait(ctx, op.settled); err != nil {
		return nil, err
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	return slices.Clone(op.refusals), nil
}

// request sends the messages that build returns, and reports the first refusal.
func (c *Conn) request(ctx context.Context, build func(xid uint32) []byte) error {
	op := c.begin(1, nil)
	defer c.end(op)
	refusals, err := c.exchange(ctx, op, build(op.first))
	if len(refusals) > 0 {
		return refusals[0].err
	}
	return err
}

// read handles messages until the connection fails. It closes ready at the end
// of the handshake.
func (c *Conn) read(ready chan<- struct{}) error {
	in := bufio.NewReaderSize(c.socket, 2*(maxMessage+1))
	msg, err := nextMessage(in)
	if err != nil {
		return err
	}
	if err := checkHello(msg); err != nil {
		return err
	}
	c.trySend(appendHeader(nil, typeFeaturesRequest, headerSize, 0))
	for {
		msg, err = nextMessage(in)
		if err != nil {
			return err
		}
		if ready != nil && msg[1] == typeFeaturesReply && len(msg) >= 16 {
			c.datapath = be.Uint64(msg[8:])
			close(ready)
			ready = nil
		} else if err := c.handle(msg); err != nil {
			return err
		}
	}
}

// nextMessage returns a message that is valid until the next call.
func nextMessage(in *bufio.Reader) ([]byte, error) {
	header, err := peek(in, headerSize)
	if err != nil {
		return nil, err
	}
	size := int(be.Uint16(header[2:]))
	if size < headerSize {
		return nil, malformed("header")
	}
	msg, err := peek(in, size)
	if err != nil {
		return nil, err
	}
	_, err = in.Discard(size)
	return msg, err
}

func peek(in *bufio.Reader, n int) ([]byte, error) {
	b, err := in.Peek(n)
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the switch hung up")
	}
	return b, err
}

func (c *Conn) handle(msg []byte) error {
	kind, xid := msg[1], be.Uint32(msg[4:])
	if msg[0] != version && kind != typeError { // some errors come as version 1.0
		return malformed("version")
	}
	switch kind {
	case typeEchoRequest:
		reply := slices.Clone(msg)
		reply[1] = typeEchoReply
		c.trySend(reply)
	case typeBarrierReply:
		if op := c.find(xid); op != nil {
			op.settle()
		}
	case typeError:
		return c.handleError(xid, msg)
	case typeExperimenter:
		if len(msg) >= 16 && be.Uint32(msg[8:]) == nicira && be.Uint32(msg[12:]) == subtypeTLVReply {
			return c.handleTLVReply(msg)
		}
		return c.handleExperimenter(msg)
	case typeMultipartReply:
		return c.handleMultipart(xid, msg)
	}
	return nil
}

func (c *Conn) handleError(xid uint32, msg []byte) error {
	refused, err := decodeError(msg)
	if err != nil {
		return err
	}
	if xid == 0 {
		// Nobody can tell which call failed, so none may be taken to have worked.
		return fmt.Errorf("the switch refused an unnamed request: %w", refused)
	}
	if op := c.find(xid); op != nil {
		op.mu.Lock()
		defer op.mu.Unlock()
		op.refusals = append(op.refusals, refusal{xid, refused})
		if op.each != nil {
			op.settle() // a dump has no barrier
		}
	}
	return nil
}
