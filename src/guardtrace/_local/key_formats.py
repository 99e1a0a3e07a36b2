"""The keys and tokens whose issuers give them a recognisable form.

Issuers lengthen their keys without notice, so most lengths here are lower bounds.
"""

from typing import Final

_BASE62: Final = "[A-Za-z0-9]"
_BASE64: Final = "[A-Za-z0-9+/]"
_URL_SAFE: Final = "[A-Za-z0-9_-]"
_HEX: Final = "[0-9a-fA-F]"

API_KEYS: Final = {
    "OpenAI, Anthropic, OpenRouter, DeepSeek, LiteLLM": rf"sk-{_URL_SAFE}{{20,}}+",
    "AWS access key": rf"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{{16}}(?!{_BASE62})",
    "Amazon Bedrock": rf"(?:ABSK|bedrock-api-key-){_BASE64}{{100,}}+={{0,2}}",
    "Google API key": rf"AIza{_URL_SAFE}{{35}}",
    "Google OAuth client": rf"GOCSPX-{_URL_SAFE}{{28}}",
    "Azure": rf"{_BASE64}{{52}}JQQJ99{_BASE64}{{26,28}}+={{0,2}}",
    "Microsoft Entra client": r"[A-Za-z0-9_.~-]{3}[78]Q~[A-Za-z0-9_.~-]{30,33}[A-Za-z0-9_~-]",
    "Stripe, Clerk": rf"[sr]k_(?:live|test|prod)_{_BASE62}{{20,}}+",
    "Webhook signing secret": rf"whsec_{_BASE64}{{24,}}+={{0,2}}",
    "SendGrid": rf"SG\.{_URL_SAFE}{{22}}\.{_URL_SAFE}{{43}}",
    "Twilio": rf"SK{_HEX}{{32}}(?!{_BASE62})",
    "Mailchimp": rf"{_HEX}{{32}}-us\d\d?(?!{_BASE62})",
    "Mailgun": rf"key-[0-9a-z]{{32}}(?!{_BASE62})",
    "Brevo": rf"xkeysib-{_HEX}{{64}}-{_BASE62}{{16}}",
    "Groq": rf"gsk_{_BASE62}{{48,}}+",
    "xAI, Perplexity": rf"(?:xai|pplx)-{_BASE62}{{40,}}+",
    "NVIDIA": rf"nvapi-{_URL_SAFE}{{60,}}+",
    "LangSmith": rf"lsv2_(?:pt|sk)_{_HEX}{{32}}_{_HEX}{{10}}",
    "Pinecone": rf"pcsk_{_BASE62}{{4,8}}_{_BASE62}{{50,}}+",
    "Tavily": rf"tvly-(?:dev-|prod-)?{_BASE62}{{32,}}+",
    "Linear": rf"lin_api_{_BASE62}{{40,}}+",
    "Postman": rf"PMAK-{_HEX}{{24}}-{_HEX}{{34}}",
    "New Relic": r"NRAK-[A-Z0-9]{27}",
    "Heroku": rf"HRKU-{_URL_SAFE}{{36,}}+",
    "NuGet": rf"oy2[a-z0-9]{{43}}(?!{_BASE62})",
    "PlanetScale": rf"pscale_(?:pw|tkn|oauth)_{_URL_SAFE}{{32,}}+(?:\.{_URL_SAFE}++)?",
    "Supabase": rf"sb_secret_{_URL_SAFE}{{30,}}+|sbp_{_HEX}{{40}}",
}

TOKENS: Final = {
    "JSON Web Token": rf"eyJ{_URL_SAFE}{{10,2000}}+\.{_URL_SAFE}{{3,}}+(?:\.{_URL_SAFE}{{8,}}+){{1,3}}",
    "GitHub": rf"gh[pousr]_{_BASE62}{{30,}}+|github_pat_{_BASE62}{{22}}_{_BASE62}{{50,}}+",
    "GitLab": rf"gl(?:pat|oas|dt|rtr?|cbt|ptt|ft|imt|agent|soat)-{_URL_SAFE}{{20,}}+"
    r"(?:(?:\.[0-9a-z]{2})?\.[0-9a-z]{9}\b)?",
    "Slack": rf"(?:xoxe\.)?(?:xox[abceprs]|xapp)-\d++(?:-{_BASE62}++){{1,4}}",
    "Slack webhook": rf"(?<=hooks\.slack\.com/services/)T[A-Z0-9]{{8,12}}/B[A-Z0-9]{{8,12}}/{_BASE62}{{24}}",
    "Discord webhook": rf"(?<=/api/webhooks/)\d{{17,20}}/{_URL_SAFE}{{60,}}+",
    "Discord bot": rf"[MNO][DTjz]{_BASE62}{{22,26}}\.{_URL_SAFE}{{6}}\.{_URL_SAFE}{{27,}}+",
    "Telegram bot": rf"(?:bot)?\d{{8,10}}:AA{_URL_SAFE}{{33}}",
    "Google OAuth": rf"(?:ya29\.(?:c\.)?|1//0){_URL_SAFE}{{40,}}+",
    "Hugging Face": rf"hf_{_BASE62}{{34,}}+",
    "Replicate": rf"r8_{_BASE62}{{37}}",
    "npm": rf"npm_{_BASE62}{{36,}}+",
    "PyPI": rf"pypi-AgE{_URL_SAFE}{{50,}}+",
    "RubyGems": rf"rubygems_{_HEX}{{48}}",
    "Docker Hub": rf"dckr_(?:pat|oat)_{_URL_SAFE}{{27,}}+",
    "Shopify": rf"shp(?:at|ca|pa|ss)_{_HEX}{{32,}}+",
    "Square": rf"sq0(?:atp|csp)-{_URL_SAFE}{{22,}}+",
    "DigitalOcean": rf"do[opr]_v1_{_HEX}{{64}}",
    "Databricks": rf"dapi{_HEX}{{32}}(?:-\d\b)?",
    "HashiCorp Vault": rf"hv[sbr]\.{_URL_SAFE}{{24,}}+",
    "Terraform Cloud": rf"{_BASE62}{{14}}\.atlasv1\.{_BASE62}{{60,}}+",
    "Atlassian": rf"AT[AC]TT3{_URL_SAFE}{{100,}}+(?:={_HEX}{{8}})?",
    "Notion": rf"(?:ntn|secret)_{_BASE62}{{43,}}+",
    "Airtable": rf"pat{_BASE62}{{14}}\.{_HEX}{{64}}",
    "HubSpot": rf"pat-(?:na|eu)\d-{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "Grafana": rf"glsa_{_BASE62}{{32}}_{_HEX}{{8}}|glc_{_BASE64}{{32,}}+={{0,2}}",
    "Sentry": rf"sntryu_{_HEX}{{64}}|sntrys_eyJ[A-Za-z0-9+/=]{{40,400}}+_{_BASE64}{{43}}",
    "Doppler": rf"dp\.(?:pt|st|sa|ct)\.(?:[a-z0-9_-]{{2,35}}\.)?{_BASE62}{{40,}}+",
    "1Password": r"ops_eyJ[A-Za-z0-9+/_-]{100,}+={0,2}",
    "Bitbucket": rf"BBDC-{_BASE64}{{40,}}+|ATBB{_URL_SAFE}{{28,}}+",
    "Dropbox": rf"sl\.(?:u\.)?{_URL_SAFE}{{130,}}+",
    "Dynatrace": r"dt0[a-z]\d\d\.[A-Z0-9]{24}\.[A-Z0-9]{64}",
    "Figma": rf"figd_{_URL_SAFE}{{40,}}+",
    "UiPath": r"rt_[0-9A-F]{64}(?:-\d\b)?",
    # The value must have a capital and a digit, unlike a hash or an identifier.
    "Any issuer whose prefix says what it is": r"(?:[a-z]{1,12}_)?(?:sk|key|api|pat|tkn|token|secret)_"
    rf"(?:[a-z]{{3,4}}_)?(?=[a-z0-9]{{0,40}}+[A-Z])(?=[A-Za-z]{{0,40}}+\d){_BASE62}{{32,}}+",
}

PRIVATE_KEYS: Final = {
    "age": r"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    # A PEM file in base64, as Kubernetes stores it. The three texts are "PRIVATE KEY" at each alignment.
    "Encoded PEM": rf"LS0tLS1CRUdJTi{_BASE64}{{0,20}}?(?:UFJJVkFURSBLRV|BSSVZBVEUgS0VZ|QUklWQVRFIEtFW)"
    rf"{_BASE64}{{40,}}+={{0,2}}",
}
