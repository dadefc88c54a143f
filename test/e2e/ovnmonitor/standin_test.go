package ovnmonitor_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
)

const (
	password       = "s3cret-pw"
	passwordLogin  = "username = nova\npassword = " + password + "\nuser_domain_name = Default\nproject_name = service\nproject_domain_id = default\n"
	passwordWanted = `{"auth":{"identity":{"methods":["password"],"password":{"user":{"name":"nova","domain":{"name":"Default"},"password":"` + password +
		`"}}},"scope":{"project":{"name":"service","domain":{"id":"default"}}}}}`
	credentialLogin  = "auth_type = v3applicationcredential\napplication_credential_id = ac1\napplication_credential_secret = " + password + "\n"
	credentialWanted = `{"auth":{"identity":{"methods":["application_credential"],"application_credential":{"id":"ac1","secret":"` + password + `"}}}}`
)

// openStack stands in for Keystone and Nova. Nova knows only one server.
type openStack struct {
	t        *testing.T
	settings string

	mu     sync.Mutex
	tokens int
	valid  set.Set[string]
	// outage is the status with which Nova answers everything, or 0.
	outage int
	// events holds "+port" for plugged and "-port" for unplugged.
	events   []string
	requests int
}

func newOpenStack(t *testing.T) *openStack {
	s := &openStack{t: t, valid: set.Set[string]{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /identity/v3/auth/tokens", s.keystone)
	mux.HandleFunc("POST /compute/v2.1/os-server-external-events", s.nova)
	listener := httptest.NewTLSServer(mux)
	t.Cleanup(listener.Close)
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	s.settings = "[DEFAULT]\nsend_events_interval = 0.05\n[nova]\nregion_name = Two\nendpoint_type = internal\ncafile = " + ca +
		"\nauth_url = " + listener.URL + "/identity\n" + passwordLogin
	return s
}

func (s *openStack) do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *openStack) keystone(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if body, _ := io.ReadAll(r.Body); string(body) != passwordWanted && string(body) != credentialWanted {
		http.Error(w, string(body), http.StatusUnauthorized)
		return
	}
	s.tokens++
	token := fmt.Sprint("token", s.tokens)
	s.valid.Add(token)
	w.Header().Set("X-Subject-Token", token)
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"token":{"expires_at":%q,"catalog":[
		{"type":"network","endpoints":[{"interface":"internal","region_id":"Two","url":"https://%[2]s/wrong"}]},
		{"type":"compute","endpoints":[
			{"interface":"public","region_id":"Two","url":"https://%[2]s/wrong"},
			{"interface":"internal","region_id":"One","url":"https://%[2]s/wrong"},
			{"interface":"internal","region_id":"Two","url":"https://%[2]s/compute/v2.1/"}]}]}}`,
		time.Now().Add(time.Hour).UTC().Format("2006-01-02T15:04:05.000000Z"), r.Host)
}

func (s *openStack) nova(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var body struct {
		Events []map[string]any `json:"events"`
	}
	switch err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 114688)).Decode(&body); {
	case s.outage != 0:
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(s.outage)
		return
	case !s.valid.Has(r.Header.Get("X-Auth-Token")):
		w.WriteHeader(http.StatusUnauthorized)
		return
	case err != nil || len(body.Events) == 0:
		s.t.Errorf("Nova got a bad request: %v", err)
	}
	s.requests++
	status := http.StatusOK
	for _, e := range body.Events {
		sign := map[any]string{"network-vif-plugged": "+", "network-vif-unplugged": "-"}[e["name"]]
		if sign == "" || e["status"] != "completed" || len(e) != 4 {
			s.t.Errorf("Nova got a bad event: %v", e)
		}
		e["code"] = http.StatusOK
		if e["server_uuid"] == server {
			s.events = append(s.events, fmt.Sprint(sign, e["tag"]))
		} else {
			e["code"], e["status"], status = http.StatusNotFound, "failed", http.StatusMultiStatus
		}
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// expect waits for just these events since the last call, in order for each port and by port.
func (s *openStack) expect(want string) {
	s.t.Helper()
	await(s.t, "Nova's events", want, func() (got string) {
		s.do(func() {
			slices.SortStableFunc(s.events, func(a, b string) int { return strings.Compare(a[1:], b[1:]) })
			got = strings.Join(s.events, " ")
			if got == want {
				s.events = nil
			}
		})
		return got
	})
}
