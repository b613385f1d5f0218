package policy

import "testing"

func TestLooksLikeCredential(t *testing.T) {
	const key = "-----BEGIN RSA PRIVATE KEY-----\n"
	for c, want := range map[[2]string]bool{
		{".env", ""}: true, {"api/.ENV.local", ""}: true, {"prod.env", ""}: true, {"id_ed25519", ""}: true, {"tls.key", ""}: true, {".aws/credentials", ""}: true,
		{"deploy", key}: true, {"both.pem", "-----BEGIN CERTIFICATE-----\n" + key}: true, {"sa.json", `{"private_key": "` + key}: true, {"key.example", key}: true,
		{".env.example", ""}: false, {"id_rsa.pub", ""}: false, {"ca.pem", "-----BEGIN CERTIFICATE-----\n"}: false,
		{"env.go", ""}: false, {"credentials.go", ""}: false, {"pem.go", `const header = "` + key}: false, {".env/lib/x.py", ""}: false,
	} {
		if LooksLikeCredential(c[0], []byte(c[1])) != want {
			t.Errorf("%s: want %v", c[0], want)
		}
	}
}

// A private key stays home whatever its file is called and whatever comes before it.
func FuzzLooksLikeCredential(f *testing.F) {
	f.Add("key.example", []byte("Bag Attributes"))
	f.Fuzz(func(t *testing.T, name string, before []byte) {
		if !LooksLikeCredential(name, []byte(string(before)+"\n-----BEGIN PRIVATE KEY-----\n")) {
			t.Errorf("a key in %q after %q passes", name, before)
		}
	})
}
