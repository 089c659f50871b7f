package testenv

import (
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
)

func TestMinIOEncryptsOnRequest(t *testing.T) {
	m := StartMinIO(t)
	bucket := m.NewBucket(t)
	_, err := m.Client.PutObject(t.Context(), bucket, "key", strings.NewReader("x"), 1,
		minio.PutObjectOptions{ServerSideEncryption: encrypt.NewSSE()})
	must(t, err)
	info, err := m.Client.StatObject(t.Context(), bucket, "key", minio.StatObjectOptions{})
	must(t, err)
	if got := info.Metadata.Get("X-Amz-Server-Side-Encryption"); got != "AES256" {
		t.Errorf("encryption = %q, want AES256", got)
	}
}
