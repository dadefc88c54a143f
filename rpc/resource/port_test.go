package resource_test

import (
	"encoding/json"
	"testing"

	"github.com/l2agent/l2agent/rpc/resource"
)

func TestMACAsJSON(t *testing.T) {
	var mac resource.MAC
	if err := json.Unmarshal([]byte(`"FA-16-3E-00-00-01"`), &mac); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(`"fa:16"`), &mac); err == nil {
		t.Error("half an address was taken")
	}
	if text, err := json.Marshal(mac); err != nil || string(text) != `"fa:16:3e:00:00:01"` {
		t.Errorf("got %s, %v", text, err)
	}
}
