package external

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/l2agent/l2agent/internal/base/usertext"
)

// The error codes: JSON-RPC's own, and then ours.
const (
	codeParse   = -32700
	codeRequest = -32600
	codeMethod  = -32601
	codeParams  = -32602

	codeDenied  = 1
	codeVersion = 2
	codeBusy    = 3
	codeFlow    = 4
	codeLimit   = 5
)

const (
	maxMessage = 1 << 20
	maxID      = 256
	// maxText bounds what is repeated of a program's words, in the log and in answers.
	maxText = 1000
)

// message is a JSON-RPC 2.0 request, notification or response.
type message struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

var null = json.RawMessage("null")

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *rpcError) Error() string { return e.Message }

func refuse(code int, format string, args ...any) *rpcError {
	return &rpcError{code, shorten(fmt.Sprintf(format, args...))}
}

// shorten keeps both ends of a long text, as the remedy comes last.
func shorten(text string) string {
	if len(text) <= maxText {
		return text
	}
	return text[:maxText/2] + " ... " + text[len(text)-maxText/2:]
}

// reader takes messages from a stream, one a line.
type reader struct{ lines *bufio.Scanner }

func newReader(r io.Reader) reader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxMessage)
	return reader{lines}
}

// next returns a message and its size. After an error, which is an *rpcError if the peer should hear of
// it, the stream is of no more use.
func (r reader) next() (m message, size int, err error) {
	if r.lines.Scan() {
		m, err = parse(r.lines.Bytes())
		return m, len(r.lines.Bytes()), err
	}
	switch err := r.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return m, 0, refuse(codeLimit, "a message may take %d bytes; spread the flows over several scopes", maxMessage)
	case err != nil:
		return m, 0, err
	}
	return m, 0, io.EOF
}

func parse(line []byte) (m message, err error) {
	if !utf8.Valid(line) {
		return m, refuse(codeParse, "that is not JSON; send one message a line, in UTF-8")
	}
	if err := json.Unmarshal(line, &json.RawMessage{}); err != nil {
		return m, refuse(codeParse, "that is not JSON; send one message a line, in UTF-8: %v", usertext.ExplainJSON(err))
	}
	if bytes.TrimSpace(line)[0] != '{' {
		return m, refuse(codeRequest, "a message must be an object; batches are not supported")
	}
	if err := json.Unmarshal(line, &m); err != nil {
		return m, refuse(codeRequest, "%v", err)
	}
	switch {
	case m.Version != "2.0":
		return m, refuse(codeRequest, `a message must have "jsonrpc": "2.0"`)
	case len(m.ID) > maxID || len(m.ID) > 0 && bytes.ContainsAny(m.ID[:1], "{[tf"):
		return m, refuse(codeRequest, "an id must be a number or a string, of up to %d bytes", maxID)
	case m.Method != "" && m.Result == nil && m.Error == nil:
	case m.Method == "" && m.ID != nil && (m.Result == nil) != (m.Error == nil):
	default:
		return m, refuse(codeRequest, "a message must have a method, or else an id and either a result or an error")
	}
	return m, nil
}

// decode is strict, so that a misspelt "flows" is not taken for a request to have none.
func decode[T any](data json.RawMessage) (value T, err error) {
	if data != nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&value); err != nil {
			return value, refuse(codeParams, "%v", err)
		}
	}
	return value, nil
}

// encode is for this package's own types, which always can be.
func encode[T any](value T) json.RawMessage {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false) // An id goes back as it came.
	_ = encoder.Encode(value)
	return bytes.TrimSpace(line.Bytes())
}
