package ovsdb

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// decode reads one JSON value.
type decode func(*json.Decoder) error

func newDecoder(r io.Reader) *json.Decoder {
	in := json.NewDecoder(r)
	in.UseNumber()
	return in
}

// receiveAll returns why it could not go on.
func (c *Conn) receiveAll() error {
	source := &reader{conn: c}
	in := newDecoder(source)
	for c.ctx.Err() == nil {
		source.taken = 0
		err := c.receive(in)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the server closed the connection")
		}
		if err != nil {
			return err
		}
	}
	return c.Err()
}

// reader feeds a connection's decoder, and holds the server to the limits on size and on silence.
type reader struct {
	conn *Conn
	// taken counts the bytes read since the last whole message.
	taken int
}

func (r *reader) Read(p []byte) (int, error) {
	if limit := r.conn.opts.MaxMessage; limit > 0 {
		if r.taken >= limit {
			return 0, fmt.Errorf("a message from the server is over the limit of %d MiB; remove the rows or keys that fill its database", limit>>20)
		}
		p = p[:min(len(p), limit-r.taken)]
	}
	n, err := r.readOrProbe(p)
	r.taken += n
	return n, err
}

func (r *reader) readOrProbe(p []byte) (int, error) {
	c := r.conn
	if c.opts.Probe == 0 {
		return c.socket.Read(p)
	}
	n, err := r.readWithin(c.opts.Probe, p)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	c.sendEcho([]byte(`{"id":"probe","method":"echo","params":[]}`))
	n, err = r.readWithin(c.opts.ProbeTimeout, p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the server did not answer within %v", c.opts.ProbeTimeout)
		c.fail(err) // In the middle of a message, the decoder would read again.
	}
	return n, err
}

// readWithin fails only if it has read nothing.
func (r *reader) readWithin(limit time.Duration, p []byte) (int, error) {
	_ = r.conn.socket.SetReadDeadline(time.Now().Add(limit)) // A closed socket fails the read.
	n, err := r.conn.socket.Read(p)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// message is a request, a notification or a reply.
type message struct {
	id, failure json.RawMessage
	method      string
	// body holds the parameters or the result, unless they were streamed to their decoder.
	body     json.RawMessage
	streamed bool
}

// receive handles one message.
func (c *Conn) receive(in *json.Decoder) error {
	m, err := c.readMessage(in)
	if err != nil {
		return err
	}
	if m.method == "echo" {
		c.sendEcho(fmt.Appendf(nil, `{"id":%s,"result":%s,"error":null}`, m.id, m.body))
		return nil
	}
	var refusal error
	if m.failure != nil && string(m.failure) != "null" {
		refusal = parseRefusal(m.failure)
	} else if read := c.decoderOf(m); read != nil && !m.streamed {
		if err := read(newDecoder(bytes.NewReader(m.body))); err != nil {
			return err
		}
	}
	if m.method != "" {
		return nil
	}
	if pending := c.takeCall(string(m.id)); pending != nil {
		pending.done <- refusal
	}
	return nil
}

// readMessage buffers a body only if it comes before the id or the method, which is not ovsdb-server's habit.
func (c *Conn) readMessage(in *json.Decoder) (*message, error) {
	m := &message{}
	err := members(in, func(key string) error {
		switch key {
		case "id":
			return in.Decode(&m.id)
		case "method":
			return in.Decode(&m.method)
		case "error":
			return in.Decode(&m.failure)
		case "params", "result":
			if read := c.decoderOf(m); read != nil && (key == "params") == (m.method != "") && !isNull(in) {
				m.streamed = true
				return read(in)
			}
			return in.Decode(&m.body)
		}
		return skip(in)
	})
	return m, err
}

// decoderOf returns what reads a message's body, or nil if nobody wants it.
func (c *Conn) decoderOf(m *message) decode {
	c.mu.Lock()
	defer c.mu.Unlock()
	onLock := c.onLock
	switch pending := c.pending[string(m.id)]; {
	case m.method == "" && pending != nil:
		return pending.result
	case m.method == "update2":
		return c.readUpdate
	case (m.method == "locked" || m.method == "stolen") && onLock != nil:
		return func(in *json.Decoder) error {
			onLock(m.method == "locked")
			return skip(in)
		}
	}
	return nil
}

// isNull reports whether the member whose key has just been read may be null, as the result of a failure is.
func isNull(in *json.Decoder) bool {
	var ahead [16]byte
	n, _ := in.Buffered().Read(ahead[:]) // What has not arrived may be anything.
	next := bytes.TrimLeft(ahead[:n], ": \t\r\n")
	return len(next) == 0 || next[0] == 'n'
}

func parseRefusal(text json.RawMessage) error {
	var e Error
	if json.Unmarshal(text, &e) != nil && json.Unmarshal(text, &e.Code) != nil {
		e.Code = string(text)
	}
	return &e
}

func skip(in *json.Decoder) error { return in.Decode(new(json.RawMessage)) }

func delimiter(in *json.Decoder, want json.Delim) error {
	got, err := in.Token()
	if err == nil && got != want {
		err = fmt.Errorf("the server does not speak OVSDB: it sent %.40v in place of %v", got, want)
	}
	return err
}

// members walks an object. The callback reads each value.
func members(in *json.Decoder, each func(key string) error) error {
	if err := delimiter(in, '{'); err != nil {
		return err
	}
	for in.More() {
		token, err := in.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		if err := each(key); err != nil {
			return err
		}
	}
	return delimiter(in, '}')
}
