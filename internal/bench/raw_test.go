package bench

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/tier/bucket"
)

func TestAnIdentityTokenGoesToSTSAndNeverToTheStore(t *testing.T) {
	refusing := func(requests *atomic.Int32) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.WriteHeader(http.StatusForbidden)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	var toStore, toSTS atomic.Int32
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("token"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{
		"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/bench", "AWS_ENDPOINT_URL_STS": refusing(&toSTS),
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
	sdk, err := NewSDK(t.Context(), bucket.S3Config{Bucket: "bucket", Prefix: "bench", Endpoint: refusing(&toStore)})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := sdk.Get(t.Context(), "key", 0, 1); err == nil || toSTS.Load() == 0 || toStore.Load() != 0 {
		t.Errorf("%d requests to STS and %d to the store: %v", toSTS.Load(), toStore.Load(), err)
	}
}
