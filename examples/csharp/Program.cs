// Asks a Blemish server about one part. Exits with 0 for a pass, and with 1 for anything else.
//   dotnet run -- http://127.0.0.1:8000 part.jpg    sends an image
//   dotnet run -- http://127.0.0.1:8000             triggers the server's own cameras
using System.Net.Http.Json;

try
{
    using var http = new HttpClient { BaseAddress = new Uri(args[0]), Timeout = TimeSpan.FromSeconds(5) };
    if (Environment.GetEnvironmentVariable("BLEMISH_TOKEN") is { } token)
        http.DefaultRequestHeaders.Authorization = new("Bearer", token);

    using var reply = args.Length > 1
        ? await http.PostAsync(
            $"predict?name={Uri.EscapeDataString(Path.GetFileName(args[1]))}",
            new ByteArrayContent(await File.ReadAllBytesAsync(args[1])))
        : await http.PostAsync("trigger", null);

    var row = await reply.EnsureSuccessStatusCode().Content.ReadFromJsonAsync<Row>();
    Console.WriteLine($"{row!.Verdict}: {row.Reason} (inspection {row.Id}, risk {row.Risk:F2})");
    return row.Verdict == "pass" ? 0 : 1;
}
catch (Exception error) // A part without a verdict has not passed.
{
    Console.WriteLine($"no verdict: {error.Message}");
    return 1;
}

record Row(long Id, string Verdict, string Reason, double? Risk);
