package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

// echo answers with what it is asked, and keeps the purges.
type echo struct{ purges []PurgeQuery }

func (*echo) Status() Status                             { return Status{} }
func (*echo) DescribePorts() []Port                      { return nil }
func (*echo) Doctor(context.Context) Diagnosis           { return Diagnosis{} }
func (*echo) Ports() []Port                              { return nil }
func (*echo) ExtensionStatus() []Extension               { return nil }
func (*echo) Names() Names                               { return Names{} }
func (*echo) Settings() Settings                         { return Settings{} }
func (*echo) Diff(context.Context) ([]Difference, error) { return nil, nil }
func (*echo) Resync(context.Context) ([]Resynced, error) { return nil, Refusal("not now") }
func (*echo) Verify(context.Context) (Verified, error)   { return Verified{}, nil }
func (*echo) Port(name string) (PortDetail, error)       { return PortDetail{}, errors.New(name) }

func (*echo) History(context.Context, EventQuery) ([]Event, error)  { return nil, nil }
func (*echo) Drops(context.Context, DropQuery) (<-chan Drop, error) { return nil, Refusal("not now") }
func (*echo) Trace(context.Context, TraceQuery) (Trace, error)      { return Trace{}, nil }

func (*echo) DumpFlows(_ context.Context, q FlowQuery, each func(Flow)) error {
	if q.Bridge != "" {
		each(Flow{Bridge: q.Bridge})
	}
	return errors.New(q.Owner)
}

func (e *echo) Purge(_ context.Context, q PurgeQuery) (Purged, error) {
	e.purges = append(e.purges, q)
	return Purged{DryRun: q.DryRun}, nil
}

func FuzzRequests(f *testing.F) {
	f.Add("GET /v1/flows?bridge=br-int&owner=a%0d%0ab&stale=1", "")
	f.Add("GET /v1/port?name=web1", "")
	f.Add("POST /v1/resync", "{}")
	f.Add("POST /v1/trace", `{"from":"a","to":"b","protocol":"tcp","port":80,"source_ip":"192.0.2.1"}`)
	f.Add("POST /v1/purge", `{"owner":"qos","dry_run":true}`)
	f.Add("POST /v1/purge", `{"owner":"qos"},"dry_run":true}`)
	f.Fuzz(func(t *testing.T, line, body string) {
		testlab.BoundAllocations(t, len(line)+len(body))
		head, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\nHost: agent\r\n\r\n")))
		if err != nil {
			return
		}
		request := httptest.NewRequest(http.MethodGet, "/", strings.NewReader(body))
		request.Method, request.URL, request.RequestURI = head.Method, head.URL, head.RequestURI
		agent, w := &echo{}, httptest.NewRecorder()
		Routes(agent).ServeHTTP(w, request)
		if w.Code >= http.StatusInternalServerError || w.Code == http.StatusOK && !json.Valid(w.Body.Bytes()) {
			t.Errorf("status %d with %q", w.Code, w.Body)
		}
		if strings.ContainsAny(w.Header().Get(errorTrailer), "\r\n") {
			t.Errorf("the trailer is %q", w.Header().Get(errorTrailer))
		}
		if len(agent.purges) > 0 && (request.Method != http.MethodPost || !json.Valid([]byte(body))) {
			t.Errorf("a malformed request purges %+v", agent.purges)
		}
	})
}
