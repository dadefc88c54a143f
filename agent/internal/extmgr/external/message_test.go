package external

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

var samples = map[string]int{
	`{"jsonrpc":"2.0","id":1,"method":"hello","params":{"protocol":1,"name":"x"}}`:                                  0,
	`{"jsonrpc":"2.0","method":"set_flows","params":{"scope":"s","flows":{"br-int":["tcp,actions=resubmit(,3)"]}}}`: 0,
	`{"jsonrpc":"2.0","id":"a","result":null}`:                                                                      0,
	`{"jsonrpc":"2.0","id":2,"error":{"code":1,"message":"no","data":[]}}` + "\r":                                   0,

	" ":                                     codeParse,
	`{"jsonrpc":"2.0"`:                      codeParse,
	"\"\xff\"":                              codeParse,
	strings.Repeat("[", 20000):              codeParse,
	`[{"jsonrpc":"2.0","method":"resync"}]`: codeRequest,
	`null`:                                  codeRequest,
	`{"method":"resync"}`:                   codeRequest,
	`{"jsonrpc":"2.0","method":7}`:          codeRequest,
	`{"jsonrpc":"2.0","id":{},"method":"resync"}`:                         codeRequest,
	`{"jsonrpc":"2.0","id":1}`:                                            codeRequest,
	`{"jsonrpc":"2.0","result":{}}`:                                       codeRequest,
	`{"jsonrpc":"2.0","id":1,"result":1,"error":{"code":1,"message":""}}`: codeRequest,
}

func TestReader(t *testing.T) {
	check := func(line string, want int) {
		_, _, err := newReader(strings.NewReader(line + "\n")).next()
		if refusal, _ := errors.AsType[*rpcError](err); (err == nil) != (want == 0) || refusal != nil && refusal.Code != want {
			t.Errorf("%.80q gave %v, want code %d", line, err, want)
		}
	}
	for line, want := range samples {
		check(line, want)
	}
	const request = `{"jsonrpc":"2.0","method":"resync"}`
	check(request+strings.Repeat(" ", maxMessage-len(request)-1), 0)
	check(request+strings.Repeat(" ", maxMessage-len(request)), codeLimit)
}

// FuzzReader takes a stream as far as the flows in it. What is accepted must survive being sent on.
func FuzzReader(f *testing.F) {
	for line := range samples {
		f.Add([]byte(line + "\n"))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		testlab.BoundAllocations(t, len(stream))
		in := newReader(bytes.NewReader(stream))
		for {
			m, _, err := in.next()
			if refusal, ok := errors.AsType[*rpcError](err); ok && len(refusal.Message) < 2*maxText || errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				t.Fatalf("the program would not be told, or at too great a length: %v", err)
			}
			line := encode(m)
			if again, err := parse(line); err != nil || again.Method != m.Method || bytes.ContainsRune(line, '\n') {
				t.Fatalf("%q does not read back: %v", line, err)
			}
			params, _ := decode[setFlowsParams](m.Params)
			result, _ := decode[handlePortResult](m.Result)
			for _, texts := range []flowTexts{params.Flows, result.Flows} {
				lists, amounts, _ := parseFlows(texts, []string{"br-int"})
				if _, err := lists["br-int"].MarshalText(); err != nil || amounts["br-int"].flows != len(lists["br-int"]) {
					t.Fatalf("%q gave flows that are invalid or miscounted: %v", texts, err)
				}
			}
		}
	})
}
