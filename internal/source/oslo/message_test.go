package oslo

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestParseURL(t *testing.T) {
	for url, want := range map[string]string{
		"rabbit://":                             "guest guest localhost:5672 | /",
		" RABBIT://u:p@h:1// ":                  "u p h:1 | /",
		"rabbit://u:p@h/%2F?ssl=1":              "u p h:5672 | /",
		"rabbit://u:a@b:c+%2C%zz%@h/v%20h":      "u a@b:c+,%zz% h:5672 | v h",
		"rabbit://u:p@[2001:db8::1],v:q@b:2,/n": "u p [2001:db8::1]:5672 | v q b:2 | n",
		"amqp://u:s3cret@h":                     "",
		"u:s3cret@h":                            "",
		"rabbit://u:s3cret,x@h":                 "",
		"rabbit://u:1234,s3cret@h":              "",
		"rabbit://u:123/s3cret@h":               "",
		"rabbit://u:p@a,u:12?s3cret@b":          "",
		"rabbit://u:s3cret@h:99999":             "",
		"rabbit://u:s3cret@2001:db8::1":         "",
		"rabbit://u:s3cret@":                    "",
	} {
		brokers, got, err := parseURL(url)
		for i := range brokers {
			b := brokers[len(brokers)-1-i]
			got = fmt.Sprintf("%s %s %s | %s", b.user, b.password, b, got)
		}
		if got != want || (err != nil) != (want == "") || err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gave %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestImpossibleOptionsAreRefusedByName(t *testing.T) {
	for want, options := range map[string]config.Rabbit{
		"rabbit_ha_queues":     {HAQueues: true, QuorumQueue: true},
		"rabbit_stream_fanout": {StreamFanout: true},
		"rabbit_login_method":  {LoginMethod: "RABBIT-CR-DEMO"},
		"ssl_ca_file":          {SSL: true, SSLCAFile: "testdata/peer.py"},
		"ssl_cert_file":        {SSL: true, SSLCertFile: "testdata/missing"},
	} {
		if err := checkOptions(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

func TestPausesGrowAndSpread(t *testing.T) {
	b := &Bus{opts: config.Rabbit{RetryInterval: time.Second, RetryBackoff: 2 * time.Second, IntervalMax: 30 * time.Second}}
	for round, mean := range map[int]time.Duration{0: time.Second, 2: 5 * time.Second, 1000: 30 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 100 {
			pause := b.pause(round, false)
			seen[pause] = true
			if pause < mean/2 || pause > mean*3/2 {
				t.Fatalf("round %d: %s", round, pause)
			}
		}
		if len(seen) < 50 {
			t.Errorf("round %d: only %d different pauses", round, len(seen))
		}
	}
}

func FuzzEnvelope(f *testing.F) {
	f.Add(must(publishing("1", adminRequest{request: request{Method: "m", Args: []byte(`{"a":[1]}`), Version: "1.2"}})).Body)
	f.Add(must(publishing("1", finalReply("x", fmt.Errorf("y")))).Body)
	f.Add([]byte(rawNote("1", "bare")))
	f.Fuzz(func(t *testing.T, body []byte) {
		testlab.BoundAllocations(t, len(body))
		_, _ = decodeReply(body)
		r, err := decodeRequest(body)
		if err != nil {
			return
		}
		compatible("1.7", r.Version)
		again, err := decodeRequest(must(publishing("1", adminRequest{request: r})).Body)
		if err != nil || again.Method != r.Method || again.MsgID != r.MsgID || again.Version != r.Version {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
