package oslo

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/base/usertext"
	"github.com/l2agent/l2agent/rpc"
)

// Limits on the body of a message. A reply may hold every port of a security group.
const (
	maxRequestSize = 16 << 20
	maxReplySize   = 128 << 20
	// bytesPerValue turns these into limits on JSON values. Once decoded, each takes far more room than "0," does.
	bytesPerValue = 16
	// maxNameSize is AMQP's limit on names. Ids, which are remembered, are held to it too.
	maxNameSize = 255
)

// envelope wraps every message. Its content is JSON within a JSON string.
type envelope struct {
	Version string `json:"oslo.version"`
	Message string `json:"oslo.message"`
}

// request is a call or a cast. A call has MsgID and ReplyQueue.
type request struct {
	Method     string          `json:"method"`
	Args       json.RawMessage `json:"args,omitempty"`
	Version    string          `json:"version,omitempty"`
	Namespace  string          `json:"namespace,omitempty"`
	UniqueID   string          `json:"_unique_id"`
	MsgID      string          `json:"_msg_id,omitempty"`
	ReplyQueue string          `json:"_reply_q,omitempty"`
	// KeepAlive is the silence, in seconds, after which the caller gives up.
	KeepAlive float64 `json:"_timeout,omitempty"`
	// RequestID names, in the logs of all services, the API request that has led to this one.
	RequestID string `json:"_context_request_id"`
}

// adminRequest adds the request context. Without is_admin, Neutron answers queries with empty lists.
type adminRequest struct {
	request
	IsAdmin        bool     `json:"_context_is_admin"`
	IsAdminProject bool     `json:"_context_is_admin_project"`
	Roles          []string `json:"_context_roles"`
}

// reply answers a call. Those before the one with Ending only keep the call alive.
type reply struct {
	Result json.RawMessage `json:"result"`
	// Failure holds a failure as JSON.
	Failure  *string `json:"failure"`
	Ending   bool    `json:"ending"`
	MsgID    string  `json:"_msg_id"`
	UniqueID string  `json:"_unique_id"`
}

// RemoteError is an exception raised by the other side of a call.
type RemoteError = rpc.RemoteError

// failure is a RemoteError with what Python needs to raise it again.
type failure struct {
	RemoteError
	Traceback []string `json:"tb"`
	Args      []string `json:"args"`
	Kwargs    struct{} `json:"kwargs"`
}

// publishing wraps a request or a reply.
func publishing[T adminRequest | reply](id string, content T) (amqp.Publishing, error) {
	inner, err := json.Marshal(content)
	if err != nil {
		return amqp.Publishing{}, err
	}
	body, err := json.Marshal(envelope{Version: "2.0", Message: string(inner)})
	return amqp.Publishing{
		ContentType:     "application/json",
		ContentEncoding: "utf-8",
		DeliveryMode:    amqp.Persistent,
		MessageId:       id,
		Body:            body,
	}, err
}

// unwrap returns the content of a message.
func unwrap(body []byte, limit int) ([]byte, error) {
	if len(body) > limit {
		return nil, fmt.Errorf("the message is larger than the limit of %d MiB", limit>>20)
	}
	var e envelope
	if err := json.Unmarshal(body, &e); err != nil {
		return nil, usertext.ExplainJSON(err)
	}
	if e.Version != "" && e.Message != "" {
		if !compatible("2.0", e.Version) {
			return nil, fmt.Errorf("envelope version %.20q is not supported", e.Version)
		}
		body = []byte(e.Message)
	}
	if bytes.Count(body, []byte(",")) >= limit/bytesPerValue {
		return nil, fmt.Errorf("the message is over the limit of %d values", limit/bytesPerValue)
	}
	return body, nil
}

func decodeRequest(body []byte) (request, error) {
	var r request
	content, err := unwrap(body, maxRequestSize)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(content, &r); err != nil {
		return r, usertext.ExplainJSON(err)
	}
	switch {
	case r.Method == "":
		return r, errors.New("the message names no method")
	case max(len(r.Method), len(r.Version), len(r.UniqueID), len(r.MsgID), len(r.ReplyQueue), len(r.RequestID)) > maxNameSize:
		return r, fmt.Errorf("a name or id is longer than the limit of %d bytes", maxNameSize)
	}
	if r.Version == "" {
		r.Version = "1.0"
	}
	return r, nil
}

// decodeReply fills in what it can even when it fails, so that the caller may be told.
func decodeReply(body []byte) (reply, error) {
	var r reply
	content, err := unwrap(body, maxReplySize)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(content, &r); err != nil {
		return r, usertext.ExplainJSON(err)
	}
	if r.MsgID == "" {
		return r, errors.New("the reply names no call")
	}
	return r, nil
}

// compatible reports whether an implementation of version have serves a request for version want.
func compatible(have, want string) bool {
	haveMajor, haveMinor, ok := splitVersion(have)
	wantMajor, wantMinor, valid := splitVersion(want)
	return ok && valid && haveMajor == wantMajor && haveMinor >= wantMinor
}

func splitVersion(v string) (major, minor int, ok bool) {
	first, rest, _ := strings.Cut(v, ".")
	second, _, _ := strings.Cut(rest, ".")
	major, errMajor := strconv.Atoi(first)
	minor, errMinor := strconv.Atoi(second)
	return major, minor, errMajor == nil && errMinor == nil
}

func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

// NewUUID returns a random UUID.
func NewUUID() string {
	id := newID()
	return id[:8] + "-" + id[8:12] + "-4" + id[13:16] + "-8" + id[17:20] + "-" + id[20:]
}
